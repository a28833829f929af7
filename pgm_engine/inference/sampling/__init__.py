"""Drawing rows and sequences from a model."""
