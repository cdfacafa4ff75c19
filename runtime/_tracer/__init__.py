"""The tracer, which runs a program as NumPy would while it keeps the gradients.

`rewriting` puts hooks into the program's bytecode. The hook on calls asks `callees` what to call
instead, which may be a rule from _rules/, or the same function with hooks in it too.

In this package, a *real* array or number is a plain NumPy or Python object, as opposed to a Var. A
*whole* value has an integer or boolean dtype, and so no gradient. *The glue* is the C code in
native/python/.
"""
