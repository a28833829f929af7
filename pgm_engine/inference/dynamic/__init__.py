"""Dynamic and hierarchical models on each of the two engines, and the choice between them."""
