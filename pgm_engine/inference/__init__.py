"""The two engines, the models on them, and the verbs with their results."""
