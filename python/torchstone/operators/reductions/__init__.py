"""Reductions, scans, softmax and order statistics."""
