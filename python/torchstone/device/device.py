"""Runs a call on the device under test."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.catalogue.calls import DEVICE, Call, Form
from torchstone.core.arrays import Array, array, leaves, map_leaves, read
from torchstone.core.dtypes import Values
from torchstone.core.layouts import DENSE, PLAIN
from torchstone.core.placement import Placed, poison
from torchstone.device import heap


@dataclass
class Run:
    """What a call left on the device."""

    call: Call
    operands: dict[Array, Placed]
    outs: list[Placed] = field(default_factory=list)
    result: Any = None

    @property
    def targets(self) -> list[Placed]:
        """Where the form says that the results must be written."""
        if self.call.form is Form.INPLACE:
            return [self.operands[x] for x in leaves(self.call.args[0])]
        return self.outs


class Device:
    def __init__(self, name: str) -> None:
        #: Entered around each call, and around nothing else that the harness does.
        self.watcher: AbstractContextManager[object] = nullcontext()
        #: Held, perhaps several times over, while the device is in use. It also turns a backend's modes on.
        self.lock: AbstractContextManager[object] = nullcontext()
        self.torch = torch.device(name)
        if self.torch.type != "cpu":
            self.torch = torch.empty(0, device=self.torch).device  # with its index

    @property
    def is_cpu(self) -> bool:
        return self.torch.type == "cpu"

    @property
    def module(self) -> Any:
        """`torch.cuda`, or its like for this device; None if there is none."""
        return getattr(torch, self.torch.type, None)

    def holds(self, tensor: torch.Tensor) -> bool:
        found = tensor.device
        return found.type == self.torch.type and (found.index or 0) == (self.torch.index or 0)

    def upload(self, operand: Array) -> torch.Tensor:
        return Placed(operand, operand.layout, self.torch).tensor

    def tensor(self, values: Values, dtype: torch.dtype) -> torch.Tensor:
        return self.upload(array(values, dtype))

    def prepare(self, call: Call, outputs: Sequence[Expected] = ()) -> Run:
        """Build the operands, and for the `out=` form poisoned tensors like `outputs`."""
        operands = {
            x: Placed(x, call.layout_of(x), self.torch, call.repeats if x.batched else 1)
            for x in call.operands
        }
        run = Run(call, operands)
        if call.form is not Form.OUT:
            return run
        for output in outputs:
            layout = call.out_layout if call.out_layout.suits(output.shape, output.dtype) else DENSE
            run.outs.append(
                Placed(poison((0,) if layout is PLAIN else output.shape, output.dtype), layout, self.torch)
            )
        return run

    def execute(self, run: Run) -> Any:
        def argument(x: Any) -> Any:
            return run.operands[x].tensor if isinstance(x, Array) else self.torch if x is DEVICE else x

        args, kwargs = map_leaves(argument, run.call.args), map_leaves(argument, run.call.kwargs)
        if run.outs:
            tensors = tuple(out.tensor for out in run.outs)
            kwargs["out"] = tensors if run.call.several_outs else tensors[0]
        # So much memory comes fresh from the system, and cannot hold an earlier result.
        vast = run.call.repeats > 1 and any(x.base.nbytes > 2**28 for x in run.operands.values())
        with self.watcher, nullcontext() if vast else heap.poisoned:
            run.result = run.call.function(*args, **kwargs)
        return run.result

    def read_back(self, result: Any) -> Any:
        """`result` with an `Array` in the place of each tensor."""
        return map_leaves(lambda x: read(x) if isinstance(x, torch.Tensor) else x, result)

    def refuses(self, attempt: Callable[[], Any]) -> bool:
        """Whether `attempt` raises, at once or, on an asynchronous device, when its result is read."""
        try:
            self.read_back(attempt())
        except Exception:
            return True
        return False

    def seed(self, seed: int) -> None:
        # torch.manual_seed does the same, but visits every backend, which takes longer than most subcases.
        torch.default_generator.manual_seed(seed)
        if not self.is_cpu:
            getattr(self.module, "manual_seed_all", torch.manual_seed)(seed)

    def works(self, dtype: torch.dtype) -> bool:
        try:
            with self.lock:
                self.round_trip(dtype)
        except Exception:
            traceback.print_exc()
            return False
        return True

    def round_trip(self, dtype: torch.dtype) -> None:
        """Copy values to the device and back, which also brings out errors that were pending on it."""
        sent = array(np.arange(1, 68) % 5, dtype)
        tensor = self.upload(sent)
        if not self.holds(tensor):
            raise RuntimeError(f"a tensor sent to {self.torch} is on {tensor.device}")
        if not np.array_equal(read(tensor).data, sent.data):
            raise RuntimeError(f"values copied to {self.torch} and back have changed")
