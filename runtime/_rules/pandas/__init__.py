"""The rules for pandas."""
