"""The verbs on tables of independent rows, and their E-step."""
