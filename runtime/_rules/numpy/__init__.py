"""The rules for NumPy's functions, beyond their versions on Vars."""
