"""Planning a junction tree, and running its program of contractions."""
