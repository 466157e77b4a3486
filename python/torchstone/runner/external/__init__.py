"""Runs pytest files that are not Torchstone's: a profile's own directories, and PyTorch's tests."""
