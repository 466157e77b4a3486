"""Faults in memory that is shared or runs out: DLPack, overlap, storages and copies to and from the host."""

from contextlib import suppress
from functools import partial

import torch
from torch import accelerator
from torch.utils import dlpack

from faults.effects import as_dense, from_start, reads, through
from faults.kit import *
from faults.registry import declare, neglects, spoils


def exports(change):
    def spoil():
        original = dlpack.to_dlpack
        dlpack.to_dlpack = lambda x: original(change(x))

    return spoil


def imports_here():
    original = dlpack.from_dlpack
    dlpack.from_dlpack = lambda capsule: original(capsule).to("sim")


def exchanged(x):
    back = dlpack.from_dlpack(dlpack.to_dlpack(x))
    return back.clone(), str(back.device), back.data_ptr() == x.data_ptr()


def fault(name, spoil, operand):
    spoils("dlpack", "runtime", name, spoil, lambda: exchanged(operand()), "dlpack")


fault("offset-dropped", exports(from_start), lambda: offset(t(5)))
fault("strides-dropped", exports(lambda x: x.as_strided(x.shape, as_dense(x).stride())), lambda: t(3, 4).t())
fault("views-are-copied", exports(torch.Tensor.contiguous), lambda: strided(t(5)))
fault("bool-as-bytes", exports(lambda x: x.view(u8) if x.dtype == torch.bool else x), lambda: t(5) > 0)
fault("bfloat16-as-half", exports(lambda x: x.view(f16) if x.dtype == bf16 else x), lambda: t(5, dtype=bf16))
fault("imported-to-the-current-device", imports_here, lambda: t(5).to("sim:1"))


def after_running_out():
    before = accelerator.memory_allocated()
    torch.sim.set_per_process_memory_fraction(2**-15)
    with suppress(RuntimeError):
        ones(2**20)
    return accelerator.memory_allocated() - before


def reserved_by_the_dead():
    before = accelerator.memory_reserved()
    ones(999)
    accelerator.empty_cache()
    return accelerator.memory_reserved() - before


def resized(x):
    x.untyped_storage().resize_(64)
    return x


neglects("memory_leak", "memory", "forget-refused-request", after_running_out, "exhaustion")
neglects("memory_leak", "memory", "empty-cache", reserved_by_the_dead, "statistics")
neglects("storage", "memory", "resize-keeps-bytes", lambda: resized(t(3)), "storage")


def shares_storage(k):
    return k.self.untyped_storage().data_ptr() == k.src.untyped_storage().data_ptr()


def row_by_row(k):
    for target, source in zip(k.self, k.src, strict=True):
        target.copy_(source.clone())
    return k.self


fault = partial(declare, "storage", suite="memory")
fault(
    "overlap-unchecked",
    "copy_.default",
    lambda k: k.self.ndim == 2 and shares_storage(k),
    row_by_row,
    lambda: afterwards(lambda x: x[1:].copy_(x[:-1]), t(4, 3)),
    hints=("partial-overlap",),
)
fault(
    "same-storage-is-a-no-op",
    "copy_.default",
    lambda k: k.self.numel() and shares_storage(k),
    lambda k: k.self,
    lambda: afterwards(lambda x: x[2:].copy_(x[:2]), t(4)),
    hints=("harmless-overlap",),
)
fault(
    "expanded-target-unchecked",
    "copy_.default",
    lambda k: k.self.ndim == 2 and not k.self.stride(0),
    row_by_row,
    lambda: t(3).expand(2, 3).copy_(t(2, 3)),
    hints=("internal-overlap",),
)
fault(
    "int64-to-double-through-float",
    "copy_.default",
    lambda k: (k.src.dtype, k.self.dtype) == (i64, f64),
    reads("src", through(f32)),
    lambda: torch.zeros(1, dtype=f64).copy_(v([2**24 + 1])),
    hints=("casts", "int64"),
)
fault(
    "halves-copied-as-bits",
    "copy_.default",
    lambda k: (k.src.dtype, k.self.dtype) == (bf16, f16),
    reads("src", lambda x: x.view(f16)),
    lambda: ones(3, dtype=f16).copy_(torch.full([3], 3, dtype=bf16)),
    hints=("casts", "bfloat16"),
)
