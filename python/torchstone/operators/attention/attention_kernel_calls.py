"""Fused attention kernels, forward and backward, called without the public operator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from torchstone.operators import Aten, AtenFamily, Calls, Draw, Limitation, Operator, Traits
from torchstone.operators.attention.attention_calls import ATTENTION, MASKED_NAN
from torchstone.operators.attention.attention_entries import ENTRIES, Entry
from torchstone.operators.attention.attention_kernel_operands import Setting, fused_call
from torchstone.operators.attention.attention_problem import BOTTOM_RIGHT, TOP_LEFT

_AMPERE_AND_LATER = range(8, 13)
#: Queries and keys past the tiles and splits of the CPU's and CUDA's kernels.
_LONG = ((1, 2100), (3, 513), (193, 130), (129, 257), (770, 9))
#: By kernel, the calls that CUDA's does not take, or takes in a way that nothing documents.
_NOT_TAKEN = {
    "flash": "ALiBi; windows with more queries than keys; one grouped query into a given result",
    "efficient": "grouped heads; more queries than keys with a window or a bottom-right diagonal; a window's"
    " backward for unequal lengths",
    "cudnn": "an infinite bias; lengths of 1; causal calls with unequal lengths",
}


def _defined_results(entry: Entry, *args: Any, **kwargs: Any) -> Any:
    """Without random states, whose shape, dtype and device vary, and with None for what was not asked for."""
    results = getattr(torch.ops.aten, entry.overload).default(*args, **kwargs)
    if entry.is_backward:
        wanted = kwargs.get("grad_input_mask") or (True, True, True, kwargs["bias_requires_grad"])
        return tuple(x if is_wanted else None for x, is_wanted in zip(results, wanted, strict=True))
    has_logsumexp = entry.kernel == "flash" or kwargs.get("compute_log_sumexp")
    lengths = (x for x in results if isinstance(x, int))
    return results[0], results[1] if has_logsumexp else None, *lengths


@dataclass(frozen=True)
class Fused(AtenFamily):
    entry: Entry

    def traits(self) -> Traits:
        entry = self.entry
        is_defined = (
            entry.kernel == "cpu" or entry.is_inplace or (entry.is_backward and entry.kernel != "efficient")
        )
        function = None if is_defined else partial(_defined_results, entry)
        return Traits(function=function, layout_sensitive=True, fixed_scalars=True)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        kernel = self.entry.kernel
        bias = None if kernel == "flash" else "finite"
        settings = {
            "general": Setting(group=2, scale=0.2, bias=bias, storage="split"),
            "causal": Setting(causal=TOP_LEFT),
        }
        if self.entry.is_inner:
            settings["packed"] = Setting(batch=3, width=16, packing="packed", causal=BOTTOM_RIGHT)
            settings["window"] = Setting(keys=11, width=16, causal=BOTTOM_RIGHT, window=(2, 0))
        for label, setting in settings.items():
            yield fused_call(label, op, dtype, draw, setting)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index, (queries, keys) in enumerate(_LONG):
            queries = max(queries, 2) if self.entry.kernel == "cudnn" else queries
            setting = Setting(1, 1, 2, queries, keys, causal=TOP_LEFT if index in (2, 3) else 0)
            yield fused_call(f"{queries}x{keys}", op, dtype, draw, setting)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("outliers", MASKED_NAN)
        yield Limitation("combinations", "its mask comes from the device's own generator", part="dropout")
        reason = "the public operator sees to these, or has cases for them"
        part = "empty or expanded operands, rows that are not dense or aligned, scales of 0 or less"
        yield Limitation("combinations", reason, part=part)
        if self.entry.kernel in _NOT_TAKEN:
            reason = "CUDA's kernel refuses these in some builds, or its source leaves the result in doubt"
            yield Limitation("combinations", reason, part=_NOT_TAKEN[self.entry.kernel])
        if not self.entry.defines_blind_rows:
            reason = "devices save different statistics for it"
            yield Limitation("combinations", reason, part="a query that sees no key")


for _entry in ENTRIES.values():
    _on_cpu = _entry.kernel == "cpu"
    Fused(_entry).declare(
        Aten(
            _entry.overload,
            _entry.dtypes,
            of=(ATTENTION,),
            on_cpu=_on_cpu,
            cuda=() if _on_cpu else None,
            cuda_majors=None if _on_cpu else _AMPERE_AND_LATER,
        )
    )
