"""Records the ATen calls of a model, and makes them again as calls that the oracles can judge."""
