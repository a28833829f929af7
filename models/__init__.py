"""Example models. This folder is installed as `pgm_engine.models`."""
