"""The fused optimizers, and the kernels of gradient scaling."""
