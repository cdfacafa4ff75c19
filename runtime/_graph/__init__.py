"""The engine's binding, and the types that everything else is built on."""
