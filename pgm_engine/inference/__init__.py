"""Plans, the two engines, the choice between them, the verbs and their results."""
