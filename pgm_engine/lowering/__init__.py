"""Models and data rewritten into the simpler ones that the engines run, and results carried back."""
