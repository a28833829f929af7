"""`python -m pgm_engine` is the `pgm` command."""

from pgm_engine.cli import main

main()
