"""Pictures of models (Graphviz), plots of results (matplotlib), and both in notebooks. One file per view."""
