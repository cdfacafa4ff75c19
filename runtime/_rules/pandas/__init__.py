"""Rules for pandas. Its objects hold adopted arrays, its Python is followed, and its compiled
kernels have rules here."""
