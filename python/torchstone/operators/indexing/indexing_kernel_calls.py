"""The kernels beneath subscripts, `unique` and embeddings, and the `out=` overloads of searches."""

from itertools import compress
from typing import Any

import torch

from torchstone.operators import (
    Aten,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    describe,
    dtypes,
    extra_calls,
    leave_out,
)
from torchstone.operators.private_kernels import FromSpace, only_contiguous

_MOVED = (torch.int64, torch.bfloat16, torch.float32)
_SOUGHT = (torch.int64, torch.float32)
_MODELS = (*dtypes.HALVES, torch.float32)

_SIZES = "length=7+others=5+indices=4"
FromSpace(apart=f"key=wiwi+{_SIZES}", mask="key=wm+length=7+others=5").declare(
    Aten("index.Tensor", _MOVED, of=("__getitem__",), out="index.Tensor_out")
)
FromSpace(apart=f"key=wiwi+{_SIZES}", accumulate=f"key=wi+{_SIZES}+accumulate=True+unsafe=True").declare(
    Aten("_index_put_impl", _MOVED, of=("index_put",), inplace="_index_put_impl_")
)
FromSpace(found="length=37", inverted="length=37+sought=absent+invert=True").declare(
    Aten("isin.Scalar_Tensor", _SOUGHT, of=("isin",), out="isin.Scalar_Tensor_out")
)
FromSpace(sorter="length=37+sorter=True+side=right", int32="length=37+int32=True").declare(
    Aten("searchsorted.Scalar", _SOUGHT, of=("searchsorted",), out="searchsorted.Scalar_out")
)
FromSpace(more="shape=2xNxL+length=7+others=5+size=more", fewer="length=37+size=fewer").declare(
    Aten("nonzero_static", (torch.bool, torch.float32), of=("nonzero_static",), out="nonzero_static.out")
)
leave_out(
    Limitation("outliers", "the public operator has them"),
    "aten.isin.Scalar_Tensor",
    "aten.searchsorted.Scalar",
)


def _unique(x: torch.Tensor, sorted: bool, return_inverse: bool) -> Any:
    results = torch.ops.aten._unique.default(x, sorted, return_inverse)
    return results if return_inverse else results[0]


def _unique_slices(x: torch.Tensor, dim: int, return_inverse: bool, return_counts: bool) -> Any:
    """What was not asked for is empty on CUDA, and is there all the same on the CPU."""
    values, *extras = torch.ops.aten.unique_dim_consecutive.default(x, dim, return_inverse, return_counts)
    asked = list(compress(extras, (return_inverse, return_counts)))
    return (values, *asked) if asked else values


FromSpace(inverse="shape=2xLxN+length=11+others=3+inverse=True").declare(
    Aten("_unique", _MOVED, of=("unique",))
)
FromSpace(both="shape=2xLxN+length=11+others=3+inverse=True+counts=True").declare(
    Aten("unique_dim_consecutive", _MOVED, of=("unique_consecutive",))
)
describe(Traits(function=_unique), "aten._unique")
describe(Traits(function=_unique_slices), "aten.unique_dim_consecutive")
leave_out(
    Limitation("outliers", "PyTorch does not define which NaN are equal"),
    "aten._unique",
    "aten.unique_dim_consecutive",
)

FromSpace(
    padding="batch=3xN+indices=7+rows=11+width=5+padding=middle",
    frequency="indices=23+rows=7+width=9+by-frequency=True+index=int32",
).declare(Aten("embedding_dense_backward", _MODELS, of=("nn.functional.embedding",)))

leave_out(
    Limitation("combinations", "CUDA may launch its sort on an empty grid", part="frequencies of no indices"),
    "aten.embedding_dense_backward",
)


@extra_calls("sizes", "aten.embedding_dense_backward")
def _many_indices(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """CUDA sorts more than 3,072 indices, and has another kernel for fewer."""
    points = {
        f"n={count}+{pattern}": f"indices={count}+rows=300+width=9+pattern={pattern}+padding=last"
        for count in (3072, 3073)
        for pattern in ("random", "skewed")
    }
    return FromSpace(**points).typical(op, dtype, draw)


_BAGS = "bags=5+length=3+width=7"
FromSpace(
    weighted=f"{_BAGS}+mode=weighted", mean=f"{_BAGS}+mode=mean+padding=middle", max=f"{_BAGS}+mode=max"
).declare(Aten("_embedding_bag_dense_backward", _MODELS, of=("nn.functional.embedding_bag",)))
leave_out(only_contiguous("indices"), "aten._embedding_bag_dense_backward")
