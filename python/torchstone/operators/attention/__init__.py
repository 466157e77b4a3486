"""Scaled dot-product attention, and the multi-head layer around it."""
