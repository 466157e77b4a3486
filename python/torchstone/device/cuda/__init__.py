"""What is particular to NVIDIA's devices."""
