"""Recorded functions as values, the ops that run them, and the walkers that transform them."""
