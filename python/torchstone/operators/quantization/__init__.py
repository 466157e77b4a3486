"""Fake quantization: floating-point tensors rounded to the levels of an integer type."""
