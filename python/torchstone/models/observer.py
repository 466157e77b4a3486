"""Sees each call that a backend gets, in the script's threads and in autograd's, and tallies it."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from torchstone.models.composites import call_parts, is_composite
from torchstone.models.describing import InexpressibleError, describe, device_of, flattened
from torchstone.models.format import RecordedCall, Tensor, leaves
from torchstone.models.neutral import WHOLE, aten, is_whole, neutral, own_nodes, with_real_layout
from torchstone.models.tally import Entry, Tally

#: These need no kernel, and some are made only because a dispatch mode is there to see them.
_BOOKKEEPING = (
    "profiler::", "prim::", "aten::detach", "aten::lift_fresh", "aten::sym_", "aten::is_same_size",
    "aten::is_pinned", "aten::record_stream", "aten::_has_same_storage_numel",
)  # fmt: skip
_SETUP_MODULES = frozenset({"torch.nn.init", "torch.serialization", "safetensors.torch"})
_SETUP_FUNCTIONS = frozenset(
    {"from_pretrained", "from_config", "create_model", "load_state_dict", "reset_parameters"}
)
#: Methods of a module. `_apply` is behind `to`, `cuda` and `half`.
_SETUP_METHODS = frozenset({"__init__", "_apply", "apply"})
#: In the metadata of an autograd node, while it runs a part of an operator that is noted whole.
_HIDDEN = "torchstone.hidden"


def _is_setting_up() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_name
        if name in _SETUP_FUNCTIONS or frame.f_globals.get("__name__") in _SETUP_MODULES:
            return True
        if name in _SETUP_METHODS and isinstance(frame.f_locals.get("self"), torch.nn.Module):
            return True
        frame = frame.f_back
    return False


def _metadata(node: Any) -> dict[str, bool]:
    """PyTorch's stubs call it a method."""
    return node.metadata


class _ThreadState(threading.local):
    is_hidden = False


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, *, setup: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tallies = defaultdict[str, Tally](Tally)
        #: For each type of device, the elements of its calls' tensors.
        self.elements = Counter[str]()
        #: By operator and reason.
        self.left_out = Counter[tuple[str, str]]()
        self._setup, self._is_open = setup, False
        self._thread, self._lock = _ThreadState(), threading.RLock()
        self._library = torch.library.Library("aten", "IMPL")
        self._intercepted: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        start = threading.Thread.start
        with ExitStack() as stack:
            stack.callback(self._close)
            self._is_open = True
            accelerator = torch.accelerator.current_accelerator()
            for device in ("cpu", "meta", accelerator.type if accelerator else "cpu"):
                self._intercept(device)
            stack.enter_context(patch.object(threading.Thread, "start", lambda x: start(self._adopted(x))))
            # Dynamo compiles nothing under a dispatch mode, which with `fullgraph` would be an error.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(self)
            yield

    def _close(self) -> None:
        with self._lock:
            self._is_open = False
            self._library._destroy()

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        """`with self` also sets flags of the whole process, which threads would restore out of order."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def _adopted(self, thread: threading.Thread) -> threading.Thread:
        """Autograd's threads inherit a dispatch mode, and Python's do not."""
        if self in _get_current_dispatch_mode_stack() and self._is_noting():
            vars(thread)["run"] = self._pushed()(thread.run)
        return thread

    def _intercept(self, device: str) -> None:
        """Autograd takes a composite apart before any mode sees it, so a kernel is put before autograd's."""
        with self._lock:
            if device in self._intercepted or not self._is_open:
                return
            self._intercepted.add(device)
            key = f"Autograd{torch._C._dispatch_key_for_device(device)}"
            if key not in torch._C.DispatchKey.__members__:
                return
            for op in WHOLE:
                kernel = partial(self._before_autograd, op, torch.library.get_kernel(op, key))
                self._library.impl(op, kernel, key, with_keyset=True, allow_override=True)

    def _before_autograd(self, op: OpOverload, kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(kernel.call_boxed, keys, *args, **kwargs)
        if self in _get_current_dispatch_mode_stack() and is_whole(op, args) and self._is_noting():
            return self._whole(run, op, args, kwargs)
        return run()

    def _is_noting(self) -> bool:
        if self._thread.is_hidden or not self._is_open:
            return False
        if (node := torch._C._current_autograd_node()) is not None and _metadata(node).get(_HIDDEN):
            return False
        return self._setup or not _is_setting_up()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        run: Callable[[], Any] = partial(func, *args, **kwargs)
        if not isinstance(func, OpOverload):  # such as `torch.cond` and flex attention
            self.left_out[f"higher_order::{func.name()}", "not ATen"] += 1
            return run()
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # a wrapper such as DTensor, whose calls on plain tensors come back here
        if func.name().startswith(_BOOKKEEPING):
            return run()
        arguments = flattened(args, kwargs)
        device = device_of(arguments)
        self._intercept(device)
        is_nested = any(isinstance(x, torch.Tensor) and x.is_nested for x in arguments)
        is_parted = not types and not is_nested and is_composite(func, device)
        if is_parted:
            run = self._pushed()(partial(call_parts, func, args, kwargs))
        elif device == "meta":
            run = lambda: with_real_layout(func, args, func(*args, **kwargs))  # noqa: E731
        if not self._is_noting():
            return run()
        if is_whole(func, args):
            return self._whole(run, func, args, kwargs)
        if is_parted:
            return run()
        call = self._describe(*neutral(func, args, kwargs), device)  # first, as it may change its arguments
        result = run()
        self._note(call, device)
        return result

    def _describe(
        self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], device: str, **how: bool
    ) -> RecordedCall | None:
        try:
            if op.namespace != "aten":
                raise InexpressibleError("not ATen")
            with torch._C.DisableTorchFunction():
                return describe(op, args, kwargs, device, **how)
        except InexpressibleError as error:
            self.left_out[op.name(), str(error)] += 1
            return None

    def _note(self, call: RecordedCall | None, device: str, instead_of: Entry | None = None) -> Entry | None:
        with self._lock:
            if call is None or not self._is_open:
                return None
            try:
                entry = self.tallies[device].add(call, instead_of=instead_of)
            except InexpressibleError as error:
                self.left_out[call.op, str(error)] += 1
                return None
            self.elements[device] += sum(
                torch.Size(x.shape).numel() for x in leaves(call) if isinstance(x, Tensor)
            )
            return entry

    @contextmanager
    def _hiding(self) -> Iterator[None]:
        was_hidden, self._thread.is_hidden = self._thread.is_hidden, True
        try:
            yield
        finally:
            self._thread.is_hidden = was_hidden

    def _whole(
        self, run: Callable[[], Any], op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        device, invocation = device_of(flattened(args, kwargs)), neutral(op, args, kwargs)
        with self._hiding():
            result = run()
        entry = self._note(self._describe(*invocation, device), device)
        results = flattened([result], {})
        if entry is None or not any(x.grad_fn for x in results):
            return result
        pending: list[RecordedCall | None] = []
        if op is aten.dropout.default:
            with self._hiding():
                mask = torch.empty_like(args[0], dtype=torch.bool, device="meta")
            result.grad_fn.register_prehook(partial(self._dropout_backward, mask, 1 / (1 - args[1])))
        else:
            pending.append(self._describe(*invocation, device, gradients=True))

        def enter(metadata: dict[str, bool], _: object) -> None:
            metadata[_HIDDEN] = True
            if pending:
                self._note(pending.pop(), device, instead_of=entry)

        def leave(metadata: dict[str, bool], *_: object) -> None:
            metadata[_HIDDEN] = False

        for node in own_nodes(results, args, kwargs):
            node.register_prehook(partial(enter, _metadata(node)))
            node.register_hook(partial(leave, _metadata(node)))
        return result

    def _dropout_backward(self, mask: torch.Tensor, scale: float, gradients: Sequence[Any]) -> None:
        """`mask` has the layout of the one that `native_dropout` would have saved, and no memory."""
        if (gradient := gradients[0]) is not None:
            op, device = aten.native_dropout_backward.default, gradient.device.type
            self._note(self._describe(op, (gradient, mask, scale), {}, device), device)
