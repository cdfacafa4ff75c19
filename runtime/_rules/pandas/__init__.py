"""pandas. Its objects hold adopted arrays, its Python is followed, and its kernels have rules."""
