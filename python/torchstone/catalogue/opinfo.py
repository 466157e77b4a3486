"""The bridge to PyTorch's OpInfo database: its operators, and its samples as calls."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import DEVICE, Call
from torchstone.core import layouts
from torchstone.core.arrays import Array, map_leaves, read

OpInfo = Any


@cache
def database() -> list[OpInfo]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations as source

    # That import freezes the flags of torch.backends, which the harness and backends need to set.
    torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True
    vars(source)["wrapper_set_seed"] = _seeded
    kinds = ("unary", "binary", "pointwise", "reduce", "other")
    return [*source.op_db, *(info for kind in kinds for info in getattr(source, f"foreach_{kind}_op_db"))]


def _seeded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """OpInfo's own wrapper also saves the device's random state, which a backend need not be able to."""
    with suppress(NotImplementedError):  # the device may have no way to be seeded
        torch.manual_seed(42)
    return function(*args, **kwargs)


def _reseed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def samples(info: OpInfo, generate: Callable[..., Any], dtype: torch.dtype, seed: int) -> list[Call]:
    """Samples are made on the CPU and all at once, so neither the device nor a call can affect them."""
    _reseed(seed)
    return [_call(f"#{index}", sample) for index, sample in enumerate(generate(info, "cpu", dtype, False))]


def _call(label: str, sample: Any) -> Call:
    seen: dict[int, Array] = {}

    def convert(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if id(x) not in seen:
            plain = x.stride() == layouts.dense_strides(tuple(x.shape)) and not x.storage_offset()
            layout = layouts.PLAIN if plain else layouts.explicit(x.stride(), int(x.storage_offset()))
            seen[id(x)] = read(x).laid_out(layout)
        return seen[id(x)]

    args, kwargs = map_leaves(convert, ((sample.input, *sample.args), sample.kwargs))
    if kwargs.get("device") is not None:
        kwargs["device"] = DEVICE
    return Call(label, *args, **kwargs)


def error_inputs(
    info: OpInfo, device: torch.device, seed: int
) -> Iterator[tuple[str, tuple[Any, ...], dict[str, Any], str]]:
    """The name, the arguments and the expected message of each of OpInfo's error inputs for this device."""
    _reseed(seed)
    for index, error in enumerate(info.error_inputs_func(info, str(device))):
        sample = error.sample_input
        yield f"#{index}", (sample.input, *sample.args), sample.kwargs, str(error.error_regex)
