"""Makes a call while another device is current, or on a stream that is not the default one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import accelerator

#: About a millisecond, for a backend whose module can keep a stream busy.
_DELAY_CYCLES = 2_000_000
#: A device whose errors are sticky raises for ever.
_MOST_ERRORS = 32


def other_device(device: torch.device) -> torch.device | None:
    """None if there is no other, or if `torch.accelerator` does not know this one."""
    try:
        known = accelerator.current_accelerator()
        count = accelerator.device_count() if known and known.type == device.type else 0
    except Exception:  # the runtime suite reports that
        return None
    return torch.device(device.type, ((device.index or 0) + 1) % count) if count > 1 else None


@contextmanager
def on_a_side_stream(device: torch.device, operands: Sequence[torch.Tensor]) -> Iterator[None]:
    """The operands get their values late and on that stream, so a kernel that takes another reads zeros."""
    with accelerator.device_index(device.index):
        side, values = torch.Stream(device), [x.cpu().to(device) for x in operands]
        for operand in operands:
            operand.copy_(torch.zeros(operand.shape, dtype=operand.dtype))
        side.wait_stream(accelerator.current_stream())
        try:
            with side:
                if delay := getattr(getattr(torch, device.type, None), "_sleep", None):
                    delay(_DELAY_CYCLES)
                for operand, value in zip(operands, values, strict=True):
                    operand.copy_(value)
                yield
        finally:
            _drain(side)


def _drain(stream: torch.Stream, tries: int = _MOST_ERRORS) -> None:
    """Streams come from a pool, so work that is left behind an error would fail a later call."""
    try:
        stream.synchronize()
    except Exception:
        if tries:
            with suppress(Exception):
                _drain(stream, tries - 1)
        raise
