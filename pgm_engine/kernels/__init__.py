"""Every Numba function. Arrays go in and arrays come out; nothing here knows a name or a label."""
