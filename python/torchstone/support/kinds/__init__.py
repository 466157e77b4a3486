"""Sparse, nested, quantized and 8-bit tensors."""
