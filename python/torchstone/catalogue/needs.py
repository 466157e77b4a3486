"""The capabilities that a call needs, read from the call itself."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torchstone.core.layouts import PLAIN, Layout
from torchstone.core.vocabulary import Capability

#: Each needs its capability, unless it is None or False.
_KEYWORDS = {
    "out": Capability.OUT,
    "inplace": Capability.INPLACE,
    "generator": Capability.RANDOM_STATE,
    "non_blocking": Capability.STREAMS,
    "pin_memory": Capability.PINNED_MEMORY,
}
_FORMATS = (torch.channels_last, torch.channels_last_3d)
#: Operators that need a capability in every call, though their functions' names do not say so.
_OPERATORS = {
    "as_strided": Capability.VIEWS,
    "_foreach_copy": Capability.INPLACE,
    "_foreach_zero": Capability.INPLACE,
}
#: So do the kernels whose names begin like this.
_KERNELS = {
    ("aten._fused_adam", "aten._fused_adagrad", "aten._fused_sgd"): Capability.FUSED_OPTIMIZERS,
    ("aten._amp_",): Capability.GRADIENT_SCALING,
    ("aten.fake_quantize_", "aten._fake_quantize_", "aten._fused_moving_avg_obs_fq"): Capability.QUANTIZED,
}
#: These make a lazy conjugate of a complex operand.
_CONJUGATING = ("conj", "H", "mH", "masked.std", "masked.var", "svd_lowrank", "pca_lowrank")
#: These draw their windows, unless they are given `_random_samples`.
_SAMPLING = ("nn.functional.fractional_max_pool2d", "nn.functional.fractional_max_pool3d")


def of_layout(layout: Layout) -> set[Capability]:
    if layout is PLAIN:
        return set()
    return {Capability.VIEWS, Capability.LAZY_VIEWS} if layout.lazy else {Capability.VIEWS}


def _of_keywords(kwargs: Mapping[str, Any]) -> Iterator[Capability]:
    for key, value in kwargs.items():
        if key in _KEYWORDS and value is not None and value is not False:
            yield _KEYWORDS[key]
        elif key == "memory_format" and value in _FORMATS:
            yield Capability.MEMORY_FORMAT
        elif isinstance(value, torch.nn.Module):
            yield Capability.MODULES


def of_call(
    name: str, function: Callable[..., Any], kwargs: Mapping[str, Any], *, is_complex: bool
) -> Iterator[Capability]:
    """Some operators, such as `zero_` and `uniform`, have no form but the one in place."""
    yield from _of_keywords(kwargs)
    names = (name, getattr(function, "__name__", "").partition(".")[0])
    if any(x.endswith("_") and not x.endswith("__") for x in names):
        yield Capability.INPLACE
    if name in _OPERATORS:
        yield _OPERATORS[name]
    yield from (needed for prefixes, needed in _KERNELS.items() if name.startswith(prefixes))
    if is_complex and name in _CONJUGATING:
        yield Capability.LAZY_VIEWS
    if name in _SAMPLING and kwargs.get("_random_samples") is None:
        yield Capability.RANDOM
    if name == "nn.functional.linear_cross_entropy" and kwargs.get("options") is not None:
        yield from (Capability.INPLACE, Capability.OUT)  # its chunks are written in Python
