"""The tracer, which runs a program as NumPy would while it keeps the gradients.

`rewriting` puts hooks into the program's bytecode. The hook on calls asks `callees` what to call
instead, which may be a rule from _rules/, or the same function with hooks in it too.
"""
