"""From models and data to the factors and steps that the engines run, and from counts back again."""
