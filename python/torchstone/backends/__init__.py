"""Holds one released name. The code for devices is in `torchstone.device`."""
