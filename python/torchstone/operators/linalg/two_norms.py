"""2-norms and condition numbers of batches of matrices."""

import numpy as np

from torchstone.operators import Data


def singular_values(a: Data) -> Data:
    return np.linalg.svd(a, compute_uv=False)


def norm2(a: Data) -> Data:
    """The 2-norms, shaped to broadcast against the matrices."""
    return np.asarray(singular_values(a).max(-1, initial=0))[..., None, None]


def condition(a: Data) -> Data:
    """The condition numbers in the 2-norm, shaped as by `norm2`."""
    values = singular_values(a)
    return np.asarray(values.max(-1, initial=0) / values.min(-1, initial=np.inf))[..., None, None]


def column_norms(a: Data) -> Data:
    return np.linalg.norm(a, axis=-2, keepdims=True)
