"""Conditioning a Gaussian network."""
