"""Decompositions, solvers, matrix functions and matrix norms."""
