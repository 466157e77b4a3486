"""Keeps what a backend does to the settings of its process away from oracles, comparisons and later cases.

What it sets as it loads is its set-up, and is only named, unless it changes the processor's arithmetic.
What a kernel leaves changed is put back at once.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from operator import call
from typing import Any

import torch

from torchstone.core import numerics
from torchstone.device import floating_point, modes, settings
from torchstone.device.device import Device
from torchstone.device.settings import FLOATING_POINT, Setting

#: Statements with which a script puts back what has been put back here.
undone: list[str] = []

_Values = list[tuple[Setting, Any]]


@dataclass(frozen=True)
class Leak:
    """A setting that a kernel left changed."""

    text: str
    fails: bool


class _Group:
    def __init__(self, *members: Setting) -> None:
        self._members, self._readers = members, [member.read for member in members]

    def read(self) -> list[Any]:
        return list(map(call, self._readers))

    def restore(self, before: list[Any]) -> _Values:
        """Gives those that had changed, with the values that they had."""
        if list(map(call, self._readers)) == before:
            return []
        changed = []
        for setting, value in zip(self._members, before, strict=True):
            if (found := setting.read()) != value:
                setting.write(value)
                changed.append((setting, found))
        return changed


def _write(values: _Values) -> _Values:
    """Gives the values that they had."""
    before = [(setting, setting.read()) for setting, _ in values]
    for setting, value in values:
        setting.write(value)
    return before


def _is_declared(controls: floating_point.Controls) -> bool:
    return numerics.declared.get().flush_to_zero and floating_point.only_flushes(controls)


_ARITHMETIC, _PREFERENCES = _Group(*settings.ARITHMETIC), _Group(*settings.PREFERENCES)
_SWITCHES = _Group(*settings.SWITCHES, *settings.OTHER_SWITCHES)
_PER_SUBCASE = _Group(*settings.SWITCHES, settings.MODES)
_PER_CASE = _Group(*settings.OTHER_SWITCHES, *settings.PREFERENCES)


class ProcessState:
    """Make it before the backend loads, and call `confine` afterwards."""

    def __init__(self) -> None:
        settings.use_full_precision()
        self._arithmetic, self._per_case = _ARITHMETIC.read(), _PER_CASE.read()
        self._switches, self._preferences = _SWITCHES.read(), _PREFERENCES.read()
        #: Told of each leak, as the subcase or the case ends.
        self.on_leak: Callable[[Leak], None] = lambda leak: None

    def confine(self) -> list[str]:
        """Put everything back, and say what the backend had changed."""
        self._its_values = _ARITHMETIC.read()
        self._its_arithmetic = _ARITHMETIC.restore(self._arithmetic)
        switches = _SWITCHES.restore(self._switches)
        undone.extend(setting.undo for setting, _ in switches if setting.undo)
        self._its_modes = modes.take_off()
        self._its_preferences = _PREFERENCES.restore(self._preferences)
        self._held = False
        changed = [*self._its_arithmetic, *switches, *self._its_preferences]
        if self._its_modes:
            changed.append((settings.MODES, None))
        return [setting.describe(value) for setting, value in changed]

    def watch(self, device: Device) -> None:
        """From now on the device's `lock` and `watcher` give the backend its settings, and find leaks."""
        device.modes = _InUse(self)
        device.lock = _Nested(device.modes, device.turn) if device.takes_turns else device.modes
        device.watcher = _InCall(self, device.watcher)
        if self._its_arithmetic and not device.is_cpu:
            # Autograd starts its threads in the first pass, and they inherit the controls from there.
            with device.watcher, suppress(Exception):
                torch.ones((), requires_grad=True).backward()

    def undeclared_arithmetic(self) -> str | None:
        """How the import has changed the floating-point controls, unless the profile allows it."""
        controls = dict(self._its_arithmetic).get(FLOATING_POINT)
        return FLOATING_POINT.describe(controls) if controls and not _is_declared(controls) else None

    def end_case(self) -> None:
        self._report(_PER_CASE.restore(self._per_case))

    def check_autograd_thread(self, device: Device, dtype: torch.dtype) -> None:
        """An accelerator's backward kernels run there, under floating-point controls of its own."""
        changed: _Values = []
        with suppress(Exception), device.lock:
            leaf, wanted = device.tensor([1], dtype).requires_grad_(), self._its_values[:1]
            leaf.register_hook(lambda _: changed.extend(_Group(FLOATING_POINT).restore(wanted)))
            incoming = device.tensor([1], dtype)
            with _InCall(self, nullcontext()):
                torch.autograd.grad(leaf, leaf, incoming)
        self._report(changed)

    def aside(self) -> AbstractContextManager[object]:
        """For a reference that is computed while the device is held."""
        return self._released() if self._held else nullcontext()

    @contextmanager
    def _released(self) -> Iterator[None]:
        self._release()
        try:
            yield
        finally:
            self._hold()

    def _hold(self) -> None:
        self._held = True
        modes.put_on(self._its_modes)
        self._ours = _write(self._its_preferences)

    def _release(self) -> None:
        self._held = False
        if self._its_modes:
            modes.take_off()
        self._report(x for x in _write(self._ours) if x not in self._its_preferences)

    def _report(self, changed: Iterable[tuple[Setting, Any]], *, raised: bool = False) -> None:
        """An exception has failed its subcase already, and may have come between a change and its undoing."""
        for setting, value in changed:
            is_declared = setting is FLOATING_POINT and _is_declared(value)
            # A kernel may also take back what the backend had set, which leaves nothing to describe.
            if text := setting.describe(value):
                self.on_leak(Leak(text, setting.fails and not is_declared and not raised))


class _InUse:
    """Suites change switches on purpose, so each use must leave them as it found them."""

    def __init__(self, state: ProcessState) -> None:
        self._state = state
        #: The switches as each use that is under way found them.
        self._found: list[list[Any]] = []
        self._has_any = bool(state._its_modes or state._its_preferences)

    def __enter__(self) -> None:
        if self._has_any and not self._found:
            self._state._hold()
        self._found.append(_PER_SUBCASE.read())

    def __exit__(self, kind: object, *rest: object) -> None:
        state = self._state
        changed = _ARITHMETIC.restore(state._arithmetic) + _PER_SUBCASE.restore(self._found.pop())
        if changed:
            state._report(changed, raised=kind is not None)
        if self._has_any and not self._found:
            state._release()


class _Nested:
    """Both, one inside the other. It can be entered again meanwhile."""

    def __init__(self, *managers: AbstractContextManager[object]) -> None:
        self._managers = managers
        self._uses: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as use:
            for manager in self._managers:
                use.enter_context(manager)
            self._uses.append(use.pop_all())

    def __exit__(self, *exception: Any) -> None:
        self._uses.pop().__exit__(*exception)


class _InCall:
    """Operands are encoded before this, and results are compared after it."""

    def __init__(self, state: ProcessState, watcher: AbstractContextManager[object]) -> None:
        self._state, self._watcher = state, watcher

    def __enter__(self) -> None:
        self._watcher.__enter__()
        if self._state._its_arithmetic:
            _write(self._state._its_arithmetic)

    def __exit__(self, kind: Any, *rest: Any) -> None:
        state = self._state
        changed = _ARITHMETIC.restore(state._its_values)
        if state._its_arithmetic:
            _ARITHMETIC.restore(state._arithmetic)
        if changed:
            state._report(changed, raised=kind is not None)
        self._watcher.__exit__(kind, *rest)
