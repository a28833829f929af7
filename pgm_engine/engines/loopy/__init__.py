"""Loopy belief propagation, and the proposal for importance sampling that its messages give."""
