"""What a valid reduction or scan is. All are made from their `ReductionSpec`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Draw, Form, Operator, Pick, array, dtypes, space
from torchstone.operators.reductions import line_contents, line_kinds
from torchstone.operators.reductions.reduction_family import Keywords, ReductionSpec, arranged, convertible
from torchstone.operators.reductions.sites import Site, is_rich, pick_site

NON_FINITE = ("nan", "inf", "-inf")
#: In a longer line, the bound on ordinary values would hide a lost element, or the result itself.
_LONGEST_ORDINARY = {
    line_contents.TERMS: 4097,
    line_contents.STEPS: 256,
    line_contents.FACTORS: 256,
    line_contents.RUNNING_LOGITS: 256,
}
#: A variance without a degree of freedom would spoil the gradient of their mean.
_WITH_MEAN = ("var_mean", "std_mean")


def spec_of(op: Operator) -> ReductionSpec:
    assert isinstance(op.family, ReductionSpec)
    return op.family


def _drawn_in(dtype: torch.dtype, target: torch.dtype | None) -> torch.dtype:
    """The dtype whose data survives `dtype=`."""
    if target is None or not dtypes.is_inexact(dtype):
        return dtype
    if not dtypes.is_inexact(target):
        return torch.bfloat16
    if dtype.is_complex != target.is_complex:
        return dtype
    return min(dtype, target, key=lambda x: dtypes.format_of(x).digits)


def pick_operand(
    spec: ReductionSpec,
    site: Site,
    dtype: torch.dtype,
    pick: Pick,
    draw: Draw,
    target: torch.dtype | None = None,
) -> Array:
    contents, marked = spec.contents, line_kinds.marked(spec.contents)
    is_long = site.length > _LONGEST_ORDINARY.get(contents.without_nan or contents, math.inf)
    others = {"ordinary": marked if is_long else contents.typical, **line_kinds.other_kinds(contents)}
    if spec.has_mask and dtype == torch.float16:  # the squares that it stores would vanish
        others.pop("tiny", None)
    fill = pick.among("contents", {"marked": {"marked": marked}, "other": others})
    if not all(site.shape):
        return array(np.zeros(site.shape), dtype)
    rows = fill(draw, (math.prod(site.shape) // site.length, site.length), _drawn_in(dtype, target))
    x = array(arranged(rows, site.shape, site.reduced), dtype, broadcastable=True)
    return x if target is None else convertible(x, target)


def pick_dims(spec: ReductionSpec, site: Site, pick: Pick) -> dict[str, Any]:
    """`dim` and `keepdim`. Negative dimensions are listed backwards, and spell out a whole reduction."""
    rank, kinds = len(site.shape), spec.dim_kinds
    negative = "one" in kinds and pick.flag("negative")
    kept = {"keepdim": True} if "one" in kinds and spec.keepdim and pick.flag("keepdim") else {}
    axes = [axis for axis in range(rank) if (axis in site.reduced) != spec.reduces_others]
    dims = tuple(axis - rank for axis in reversed(axes)) if negative else tuple(axes)
    if site.is_whole and "whole" in kinds:
        if kept and not negative and {"dim": None, **kept} in spec.more_options:
            return {"dim": None, **kept}
        if not (negative or kept) or (rank > 1 and "several" not in kinds):
            return {}
    return {"dim": dims if len(dims) > 1 else dims[0] if dims else -int(negative), **kept}


def _pick_options(spec: ReductionSpec, pick: Pick) -> Keywords:
    """The first three sets are classes, and the rest share one. Composite operators have two classes."""

    def named(options: Sequence[Keywords]) -> dict[str, Keywords]:
        return {".".join(f"{k}={v}" for k, v in option.items()) or "defaults": option for option in options}

    more = [{k: v for k, v in x.items() if k not in ("dim", "keepdim")} for x in spec.more_options]
    own = 1 if spec.is_composite else 3
    rest = [*spec.options[own:], *({**spec.options[0], **x} for x in more if x)]
    if not rest and len(spec.options) == 1:
        return spec.options[0]
    classes = {str(n): named([option]) for n, option in enumerate(spec.options[:own])}
    return pick.among("options", classes | {"rest": named(rest)})


def _pick_cast(spec: ReductionSpec, dtype: torch.dtype, pick: Pick) -> torch.dtype | None:
    """Kernels convert 16 bits to float32 as they read, so that is a class of its own."""
    if not (targets := {dtypes.name_of(x): x for x in spec.casts(dtype)}):
        return None
    is_special = dtype in dtypes.HALVES and is_rich(spec, dtype)
    wider = {name: x for name, x in targets.items() if is_special and x == torch.float32}
    classes: dict[str, Mapping[str, torch.dtype | None]] = {"none": {"none": None}, "wider": wider}
    return pick.among("dtype", classes | {"other": {k: x for k, x in targets.items() if k not in wider}})


def _pick_mask(site: Site, pick: Pick, draw: Draw) -> Array | None:
    shape = site.shape
    shapes = {"row": shape[-1:], "column": (*shape[:-1], *[1] * bool(shape)), "scalar": ()}
    name = pick.among("mask", {"full": ["full", "sparse"], "other": [*shapes, "none"]})
    return None if name == "none" else draw.mask(shapes.get(name, shape), 0.3 if name == "sparse" else 0.8)


def reduction(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw, work: float = 12) -> Call:
    spec = spec_of(op)
    if op.name in _WITH_MEAN:
        spec = replace(spec, min_length=2)
    site = pick_site(spec, dtype, pick, work)
    keywords = {**spec.required(dtype), **pick_dims(spec, site, pick)}
    options = _pick_options(spec, pick)
    # Some orders of a norm have no value for an empty line.
    keywords |= options if all(site.shape) else spec.options[0]
    if op.name in _WITH_MEAN and keywords.get("correction", 0) >= site.length:
        del keywords["correction"]
    if op.name == "masked.normalize" and dtype == torch.float16:
        keywords.setdefault("eps", 2.0**-10)  # the default is 0 there, and whole lines may be masked
    if target := _pick_cast(spec, dtype, pick):
        keywords["dtype"] = target
    x = pick_operand(spec, site, dtype, pick, draw, target)
    if spec.has_mask:
        keywords["mask"] = _pick_mask(site, pick, draw)
    call = pick.call(x, *spec.more_args(x, site.length, draw), **keywords)
    call.takes_out = "dim" in keywords or "unbiased" not in keywords
    if spec.out_count and pick.flag("into") and "dim" in keywords:
        return call.variant("", form=Form.OUT, several_outs=spec.out_count > 1)
    return call


def _register(*names: str, work: float, corners: int = 12, values: Sequence[str] = NON_FINITE) -> None:
    space(*names, values=values, corners=corners)(partial(reduction, work=work))


space(ReductionSpec, values=NON_FINITE)(reduction)
_register("sum", work=3, corners=36)
_register("mean", "argmax", "max.reduction_with_dim", work=3, corners=24)
_register(
    "all", "any", "amax", "max.reduction_no_dim", "argmin", "min.reduction_with_dim", work=3, corners=16
)
_register("amin", "min.reduction_no_dim", "aminmax", "count_nonzero", work=3)
_register("cumsum", "var", "linalg.vector_norm", work=5, corners=24)
_register("var_mean", "std", "std_mean", "logsumexp", "nn.functional.normalize", work=8)
_register("softmax", work=8, corners=36)
_register("log_softmax", work=8, corners=24)
_register("mode", "hash_tensor", work=12, values=("inf", "-inf"))


@space("kthvalue", values=NON_FINITE)
def kthvalue(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    spec = spec_of(op)
    site = pick_site(spec, dtype, pick, work=8)
    ranks = {"middle": (site.length + 1) // 2, "first": 1, "last": site.length}
    ranks["any"] = int(draw.indices((), site.length).data) + 1
    k = ranks[pick.among("k", {"within": ("middle", "any"), "end": ("first", "last")})]
    return pick.call(pick_operand(spec, site, dtype, pick, draw), k, **pick_dims(spec, site, pick))


@space("quantile", "nanquantile")
def quantile(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    spec = spec_of(op)
    site = pick_site(spec, dtype, pick, work=40)
    tensors = {"0-dim": 0.3, "one": [0.55], "several": [0.77, 0.01, 0.13, 0.99, 0.52]}
    classes: dict[str, Any] = {
        "number": (0.3, 0.5, 0.9),
        "end": (0.0, 1.0),
        "tensor": {name: array(levels, dtype, broadcastable=True) for name, levels in tensors.items()},
    }
    q = pick.among("q", classes)
    how = pick.among(
        "interpolation", {"between": ("linear", "midpoint"), "element": ("lower", "higher", "nearest")}
    )
    x = pick_operand(spec, site, dtype, pick, draw)
    return pick.call(x, q, **pick_dims(spec, site, pick), interpolation=how)


@space("dist", values=NON_FINITE)
def dist(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    spec = replace(spec_of(op), empty="error")
    site = pick_site(spec, dtype, pick, work=8)
    x = pick_operand(spec, site, dtype, pick, draw)
    shape = pick.choice("other", {"same": site.shape, "row": site.shape[-1:], "scalar": ()})
    options, other = _pick_options(spec, pick), draw.magnitudes(shape, dtype, -7, -5)
    if math.isinf(options["p"]) and dtype in dtypes.HALVES:  # rounded differences would tie for the gradient
        other = other.with_values(other.data * 0)
    pair = [x, other]
    return pick.call(*(pair[::-1] if pick.flag("swapped") else pair), **options)


@space("norm.nuc")
def nuclear_norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    def cost(height: int, width: int) -> float:
        return height * width * (2 + min(height, width) / 8)

    matrix = pick.sizes("height", "width", cost=cost)
    batch, dims = pick.choice(
        "dims",
        {"none": ((), None), "last": ((2,), (-2, -1)), "first": ((3,), (1, 0)), "apart": ((2,), (0, 2))},
    )
    order = [axis % 3 for axis in dims or ()]
    shape = (
        [matrix[order.index(axis)] if axis in order else batch[0] for axis in range(3)] if dims else matrix
    )
    return pick.call(draw.ordinary(shape, dtype), "nuc", dims, pick.flag("keepdim"))
