"""Sweeps along a Markov chain of flat states."""
