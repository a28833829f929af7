"""Loopy belief propagation, and draws from a proposal."""
