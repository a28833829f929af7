"""How a plain function becomes a kernel: compiling it, caching it and stopping it."""
