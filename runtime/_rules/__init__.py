"""The rules that the tracer applies in place of other libraries' functions, by library."""
