"""Elementwise operators of two or three operands."""
