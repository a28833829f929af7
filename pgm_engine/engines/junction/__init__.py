"""The junction-tree engine: from shapes to a program, and running it. It knows nothing of models."""
