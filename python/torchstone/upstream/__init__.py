"""Runs PyTorch's own test files, unmodified, under a profile."""
