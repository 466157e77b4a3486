"""Turns any operator's call into calls of its derivatives, each with what is expected of it."""
