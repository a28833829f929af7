"""The verbs on one case of a network, and the plans that answer them."""
