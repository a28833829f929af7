"""The chain engine: sweeps over one flat state. It knows nothing of models."""
