"""The operators that `--op` selects: by any name that a profile takes, and by any name of ATen's."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torchstone.catalogue.accelerator_kernels import reason_for
from torchstone.catalogue.operator import Operator
from torchstone.core.errors import UsageError, suggestion
from torchstone.operators.names import known, resolve

#: What `checks/aten_reach.py` has traced: an ATen operator, `operators` or `cases`, and those that reach it.
TABLE = Path(__file__).with_suffix(".tsv")

_CONVOLUTIONS = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
#: Where a trace on the CPU is no guide: nearly every case reaches these, or only another device's cases do.
BY_RULE = {
    "copy copy_ _to_copy _copy_from _copy_from_and_resize _to_cpu alias detach detach_ lift_fresh": "to",
    "lift_fresh_copy": "to",
    "__iand__": "bitwise_and",
    "__ior__": "bitwise_or",
    "__ixor__": "bitwise_xor",
    "rand": "rand_like",
    "_local_scalar_dense": "item",
    "_unsafe_view": "view reshape matmul",
    "_reshape_alias": "reshape",
    "convolution*_overrideable *_convolution_transpose* cudnn_convolution miopen_convolution": _CONVOLUTIONS,
    "miopen_depthwise_convolution _mps_convolution mps_convolution_backward": _CONVOLUTIONS,
    "cudnn_batch_norm* miopen_batch_norm*": "nn.functional.batch_norm",
    "batch_norm_backward _batch_norm_no_update": "nn.functional.batch_norm",
    "_cudnn_ctc_loss _use_cudnn_ctc_loss": "nn.functional.ctc_loss",
    "cudnn_grid_sampler*": "nn.functional.grid_sample",
    "_scaled_dot_product_fused_attention_overrideable* _scaled_dot_product_attention_math_for_mps": (
        "nn.functional.scaled_dot_product_attention"
    ),
}
_SPELLING = re.compile(r"(torch\.ops\.aten\.|aten::|aten\.)?(\w+)(?:\.(\w+))?", re.ASCII)


class Named(NamedTuple):
    operators: list[Operator]
    #: The ids of cases that have no operator, for a name such as `aten::_to_sparse`.
    cases: Sequence[str] = ()
    #: `add_`, for `aten::add_.Tensor`. None if ATen has no such name.
    packet: str | None = None


def selected_by(name: str) -> Named:
    """`resolve`'s operators; and for `aten::_softmax` or `add_.Tensor`, those whose cases are about it."""
    found = _SPELLING.fullmatch(name.strip())
    named = known(name)
    if not found or not _exists(found[2], found[3]):
        if found and not named and (advice := _near(*found.groups())):
            raise UsageError(f"unknown operator {name!r}{advice}")
        return Named(named or resolve(name))
    prefix, packet, _ = found.groups()
    if not prefix and not all(
        op.aten for op in named
    ):  # `unfold` is the public operator, whatever ATen has of that name
        return Named(named, packet=packet)
    cases = [case for form in _forms(packet) for case in _traced().get((form, "cases"), ())]
    return Named(list(dict.fromkeys([*named, *about(packet)])), cases, packet)


def about(packet: str) -> list[Operator]:
    """Any overload of an ATen operator stands for all of them, and one of its forms for the others."""
    for form in _forms(packet):
        names = by_rule(form) or _traced().get((form, "operators"), [])
        if found := [op for name in names for op in known(name)] or known(f"aten::{form}"):
            return found + _served(form, found)
    return []


def _served(packet: str, found: list[Operator]) -> list[Operator]:
    """An overload such as `_softmax.out` is an operator only where the public one has the default's cases."""
    kernels = [op.aten for op in found if op.aten and op.aten.overload.startswith(f"{packet}.")]
    if len(kernels) < len(found) or "default" not in _overloads(packet):
        return []
    return [op for kernel in kernels for name in kernel.of for op in known(name)]


def _forms(packet: str) -> list[str]:
    """Itself, then its function and its form in place. Functionalization adds `_copy` and `_functional`."""
    function = function_of(packet).removesuffix("_functional").removesuffix("_copy")
    return list(dict.fromkeys((packet, function_of(packet), function, f"{function}_")))


def function_of(packet: str) -> str:
    """`add`, for `add_`."""
    return packet if packet.endswith("__") else packet.removesuffix("_")


def by_rule(packet: str) -> list[str]:
    rules = (names for globs, names in BY_RULE.items() if any(fnmatchcase(packet, x) for x in globs.split()))
    return next(rules, "").split()


def _overloads(packet: str) -> list[str]:
    found: Any = getattr(torch.ops.aten, packet, None)
    return found.overloads() if isinstance(found, torch._ops.OpOverloadPacket) else []


def _exists(packet: str, overload: str | None) -> bool:
    return overload in _overloads(packet) if overload else bool(_overloads(packet))


def _near(prefix: str | None, packet: str, overload: str | None) -> str:
    """Advice for a name that is meant to be one of ATen's."""
    if overloads := _overloads(packet) if prefix else []:
        return f"; aten::{packet} has the overloads {', '.join(sorted(overloads))}"
    if not prefix and not packet.startswith("_"):
        return ""
    dispatcher: Any = torch._C
    names = (x.partition(".")[0].partition("::") for x in dispatcher._dispatch_get_all_op_names())
    return suggestion(packet, {name for namespace, _, name in names if namespace == "aten"})


@cache
def _traced() -> dict[tuple[str, str], list[str]]:
    rows = (line.split("\t") for line in TABLE.read_text(encoding="utf-8").splitlines())
    return {(packet, kind): names.split() for packet, kind, names in rows}


def unreached(name: str) -> UsageError:
    """For a name of ATen's that selects nothing."""
    found = _SPELLING.fullmatch(name.strip())
    assert found
    _, packet, overload = found.groups()
    full = packet if overload in (None, "default") else f"{packet}.{overload}"
    reason = reason_for(full) or reason_for(packet)
    return UsageError(
        f"aten::{full} exists, but no case is known to reach it{f': {reason}' if reason else ''}"
    )
