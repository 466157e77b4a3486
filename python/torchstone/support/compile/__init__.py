"""Runs functions through `torch.compile`."""
