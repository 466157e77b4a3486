"""The operators that real models call. They get triples of levels, and large calls."""

import torch

from torchstone.core.used_by_models import MODEL_OPERATORS

__all__ = ["MODEL_DTYPES", "MODEL_OPERATORS"]

#: The dtypes that models run in.
MODEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
