"""Judges a callable of the user's in the place of an operator."""
