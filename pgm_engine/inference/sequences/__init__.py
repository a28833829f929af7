"""The verbs on sequences."""
