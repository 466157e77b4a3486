"""Generates programs of a few operators, and works out what each must give."""
