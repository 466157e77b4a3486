"""Runs a call on the device under test."""

import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.catalogue.calls import DEVICE, Call, Form, Place
from torchstone.core.arrays import Array, array, decode, leaves, map_leaves, on_host, read
from torchstone.core.dtypes import Values
from torchstone.core.layouts import DENSE, PLAIN, SLICED, STRIDED, Layout
from torchstone.core.placement import Placed, poison, storage_of
from torchstone.device import elsewhere, heap

#: Only so many of a subcase's latest uploads are remembered.
_MOST_UPLOADS = 32


def no_barrier() -> None:
    """An eager device needs none."""


class Upload(NamedTuple):
    operand: Array
    layout: Layout
    #: The call writes to it.
    is_target: bool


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

    def upload(self) -> None:
        for placed in (*self.operands.values(), *self.outs):
            placed.upload()


class Device:
    def __init__(self, name: str) -> None:
        #: Entered around each call, and around nothing else that the harness does.
        self.watcher: AbstractContextManager[object] = nullcontext()
        #: Entered around each subcase that drives the device itself.
        self.tracer: AbstractContextManager[object] = nullcontext()
        #: Held, perhaps several times over, while the device is in use. It also turns a backend's modes on.
        self.lock: AbstractContextManager[object] = nullcontext()
        #: The two halves of `lock`: the backend's modes, and what keeps other processes off the device.
        self.modes: AbstractContextManager[object] = nullcontext()
        self.turn: AbstractContextManager[object] = nullcontext()
        self.takes_turns = False
        #: Makes a lazy device compute what is pending.
        self.barrier: Callable[[], object] = no_barrier
        #: The backend's own way to seed the device, if it has one.
        self.own_seed: Callable[[int], object] | None = None
        #: The profile's key of that name.
        self.views_from: str | None = None
        self._needs_slices: bool | None = None
        #: What was placed lately, for a failure to be traced to.
        self.uploads: deque[Upload] = deque(maxlen=_MOST_UPLOADS)
        self.torch = torch.device(name)
        if self.torch.type != "cpu":
            self.torch = torch.empty(0, device=self.torch).device  # with its index
        self.is_cpu = self.torch.type == "cpu"

    def take_turns(self, lock: AbstractContextManager[object]) -> None:
        self.lock = self.turn = lock
        self.takes_turns = True

    @property
    def module(self) -> Any:
        """`torch.cuda`, or its like for this device; None if there is none."""
        return getattr(torch, self.torch.type, None)

    @cached_property
    def other(self) -> torch.device | None:
        """Another device of its type."""
        return None if self.is_cpu else elsewhere.other_device(self.torch)

    @contextmanager
    def moved_to(self, other: torch.device) -> Iterator[None]:
        """Meanwhile operands go there, and results must be there. The current device stays what it is."""
        own, self.torch = self.torch, other
        try:
            yield
        finally:
            self.torch = own

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """Meanwhile no call is traced and no upload noted, and what is learnt of the device is forgotten."""
        own = dict(vars(self))
        self.watcher = self.tracer = nullcontext()
        self.uploads, self._needs_slices = deque(maxlen=0), False
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(own)

    def holds(self, tensor: torch.Tensor) -> bool:
        found = tensor.device
        if found == self.torch:  # quicker than asking for its type
            return True
        return found.type == self.torch.type and (found.index or 0) == (self.torch.index or 0)

    def place(
        self,
        operand: Array,
        layout: Layout,
        repeats: int = 1,
        *,
        is_target: bool = False,
        noted: bool = True,
        later: bool = False,
    ) -> Placed:
        if noted and not operand.host:
            self.uploads.append(Upload(operand, layout, is_target or operand.written))
        sliced = layout is not PLAIN and self.slices(operand, layout)
        return Placed(operand, layout, self.torch, repeats, sliced=sliced, later=later)

    def slices(self, operand: Array, layout: Layout) -> bool:
        """Whether this view is made by slicing, and not with `as_strided`."""
        if layout is PLAIN or operand.host or self.views_from:
            return self.views_from == "slices"
        if self._needs_slices is None:
            with self.turn:
                self._needs_slices = self._only_slices_are_writable(operand.dtype)
        return self._needs_slices and 0 not in layout.strides(operand.shape)

    def _only_slices_are_writable(self, dtype: torch.dtype) -> bool:
        """Then `as_strided` fails its own cases, and not those of every operator that has `out=`."""
        before, after = array(np.zeros((2, 3)), dtype), array(np.ones((2, 3)), dtype)

        def writable(layout: Layout, *, sliced: bool) -> bool:
            try:
                placed = Placed(before, layout, self.torch, sliced=sliced)
                return placed.is_strided_view or self.writes_through(placed, after)
            except Exception:
                return False

        return any(not writable(x, sliced=False) and writable(x, sliced=True) for x in (STRIDED, SLICED))

    def can_overlap(self, dtype: torch.dtype) -> bool:
        """Whether views are strides over memory. Only then must a write to overlapping ones be refused."""
        return Placed(array(np.zeros((2, 3)), dtype), STRIDED, self.torch).is_strided_view

    def writes_through(self, view: Placed, values: Array) -> bool:
        """Whether a copy into the view puts the values where they belong in its base."""
        view.tensor.copy_(Placed(values, PLAIN, self.torch).tensor)
        self.barrier()
        return np.array_equal(read(view.base).data, decode(storage_of(values, view.layout), values.dtype))

    def upload(self, operand: Array) -> torch.Tensor:
        return self.place(operand, operand.layout).tensor

    def tensor(self, values: Values, dtype: torch.dtype) -> torch.Tensor:
        return self.upload(array(values, dtype))

    def prepare(self, call: Call, outputs: Sequence[Expected] = ()) -> Run:
        """Build the operands, and for the `out=` form poisoned tensors like `outputs`."""
        run = self.stage(call, outputs)
        run.upload()
        return run

    def stage(self, call: Call, outputs: Sequence[Expected] = ()) -> Run:
        """The host's part of `prepare`. `Run.upload` is the device's."""
        targets = list(leaves(call.args[0])) if call.form is Form.INPLACE else []
        operands = {
            x: self.place(
                x, call.layout_of(x), call.repeats if x.batched else 1, is_target=x in targets, later=True
            )
            for x in call.operands
        }
        outs = []
        for output in outputs if call.form is Form.OUT else ():
            layout = call.out_layout if call.out_layout.suits(output.shape, output.dtype) else DENSE
            poisoned = poison((0,) if layout is PLAIN else output.shape, output.dtype)
            outs.append(self.place(poisoned, layout, is_target=True, later=True))
        return Run(call, operands, outs)

    def execute(self, run: Run) -> Any:
        if run.call.place is Place.CURRENT or self.is_cpu:
            return self._execute(run)
        if run.call.place is Place.OTHER_DEVICE:
            with torch.accelerator.device_index((self.other or self.torch).index):
                return self._execute(run)
        with elsewhere.on_a_side_stream(
            self.torch, [x.base for x in run.operands.values() if not x.operand.host]
        ):
            return self._execute(run)

    def _execute(self, run: Run) -> Any:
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
            self.barrier()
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
        if self.own_seed:
            self.own_seed(seed)
        elif not self.is_cpu:
            with suppress(NotImplementedError):  # the subcases that need `random_state` will show it
                getattr(self.module, "manual_seed_all", torch.manual_seed)(seed)

    def works(self, dtype: torch.dtype) -> bool:
        try:
            with self.modes:
                self.round_trip(dtype)
                with self.turn:
                    self.barrier()
        except Exception:
            traceback.print_exc()
            return False
        return True

    def round_trip(self, dtype: torch.dtype) -> None:
        """Copy values to the device and back, which also brings out errors that were pending on it."""
        sent = array(np.arange(1, 68) % 5, dtype)
        placed = self.place(sent, sent.layout, later=True)
        with self.turn:
            placed.upload()
            if not self.holds(placed.tensor):
                raise RuntimeError(f"a tensor sent to {self.torch} is on {placed.tensor.device}")
            returned = on_host(placed.tensor)
        if not np.array_equal(read(returned).data, sent.data):
            raise RuntimeError(f"values copied to {self.torch} and back have changed")
