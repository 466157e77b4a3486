"""Samplers and dropouts."""
