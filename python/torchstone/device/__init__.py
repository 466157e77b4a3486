"""Loads and probes a device, and runs calls on it."""
