"""Solvers, whose results are differentiated as solutions and not through their iterations."""
