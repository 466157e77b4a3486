"""Runs collectives in a group of processes."""
