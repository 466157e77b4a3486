"""The entries to fused attention kernels, and how their conventions differ."""

from dataclasses import dataclass, replace
from typing import Literal

import torch

from torchstone.operators import dtypes

#: The memory-efficient kernel pads each row of logsumexp to a multiple of this.
LOGSUMEXP_TILE = 32


@dataclass(frozen=True)
class Entry:
    overload: str
    kernel: Literal["cpu", "flash", "efficient", "cudnn"]
    #: Positions come before heads, and sequences of several lengths may be packed into one.
    is_inner: bool = False
    is_backward: bool = False
    #: It writes the result to its first operand.
    is_inplace: bool = False

    @property
    def name(self) -> str:
        return f"aten.{self.overload}"

    @property
    def dtypes(self) -> tuple[torch.dtype, ...]:
        wider = {"cpu": (torch.float32, torch.float64), "efficient": (torch.float32,)}
        return (*dtypes.HALVES, *wider.get(self.kernel, ()))

    @property
    def defines_blind_rows(self) -> bool:
        """Whether a query may see no key. Its logsumexp, which backward reads, is the device's choice."""
        return self.kernel == "cpu" or not (self.is_backward or self.kernel == "cudnn")


def _with_backward(forward: Entry) -> tuple[Entry, Entry]:
    overload = forward.overload.removesuffix("_forward") + "_backward"
    return forward, replace(forward, overload=overload, is_backward=True)


ENTRIES = {
    entry.name: entry
    for entry in (
        *_with_backward(Entry("_scaled_dot_product_flash_attention_for_cpu", "cpu")),
        *_with_backward(Entry("_scaled_dot_product_flash_attention", "flash")),
        *_with_backward(Entry("_scaled_dot_product_efficient_attention", "efficient")),
        *_with_backward(Entry("_scaled_dot_product_cudnn_attention", "cudnn")),
        *_with_backward(Entry("_flash_attention_forward", "flash", is_inner=True)),
        *_with_backward(Entry("_efficient_attention_forward", "efficient", is_inner=True)),
        Entry("_flash_attention_forward_no_dropout_inplace", "flash", is_inner=True, is_inplace=True),
    )
}
