"""Pickles work for a fork of this process. Calls are made of closures, which `pickle` alone refuses."""

import io
import marshal
import pickle
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.operator import Operator
from torchstone.core import layouts
from torchstone.core.arrays import Array
from torchstone.operators.families import catalogue

#: The other side may import from these. Any other module that it lacks may be the backend.
_IMPORTABLE = {"torch", "numpy", "scipy", "torchstone", *sys.stdlib_module_names}


def shared_objects() -> list[Any]:
    """What both sides have, and know by position. An operator's functions may be the backend's in one."""
    found: list[Any] = [x for x in vars(layouts).values() if isinstance(x, layouts.Layout)]
    for op in catalogue().values():
        found += [op, op.function, *op.forms.values()]
    return found


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        if name.partition(".")[0] not in _IMPORTABLE or name.startswith("torchstone.sim"):
            raise pickle.UnpicklingError(f"it needs {name}")
        __import__(name)
    return sys.modules[name]


def _function(code: bytes, module: str, cells: int) -> FunctionType:
    closure = tuple(CellType() for _ in range(cells))
    return FunctionType(marshal.loads(code), vars(_module(module)), closure=closure)


def _fill(function: FunctionType, state: tuple[Any, ...]) -> None:
    """Apart from `_function`, since a closure may hold itself."""
    contents, function.__defaults__, function.__kwdefaults__, function.__name__ = state
    for cell, content in zip(function.__closure__ or (), contents, strict=True):
        cell.cell_contents = content


def _has_name(function: FunctionType) -> bool:
    try:
        return attrgetter(function.__qualname__)(sys.modules[function.__module__]) is function
    except (AttributeError, KeyError):
        return False


def _overload(namespace: str, packet: str, name: str) -> Any:
    return getattr(getattr(getattr(torch.ops, namespace), packet), name)


class _FunctionOf:
    def __init__(self, op: Operator) -> None:
        self._op = op

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._op, "function")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, known: Callable[[int], int | None]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._known = known
        #: The calls and operands that were sent, which are told apart by identity.
        self.sent: list[Call | Array] = []

    def persistent_id(self, obj: Any) -> int | None:
        return self._known(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Call | Array):
            self.sent.append(obj)
        if isinstance(obj, Call):
            state: Any = vars(obj) | {"expected": None, "oracle_cache": {}}
            if state.get("function") is obj.op.function:  # which a backend may have made another operator's
                state["function"] = _FunctionOf(obj.op)
            return object.__new__, (Call,), state
        if isinstance(obj, FunctionType) and not _has_name(obj):
            contents = [cell.cell_contents for cell in obj.__closure__ or ()]
            made = marshal.dumps(obj.__code__), obj.__globals__["__name__"], len(contents)
            state = contents, obj.__defaults__, obj.__kwdefaults__, obj.__name__
            return _function, made, state, None, None, _fill
        if isinstance(obj, ModuleType):
            return _module, (obj.__name__,)
        if isinstance(obj, torch._ops.OpOverload):
            return _overload, (obj.namespace, obj._opname, obj._overloadname)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, known: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._known = known

    def persistent_load(self, pid: Any) -> Any:
        return self._known[pid]

    def find_class(self, module: str, name: str) -> Any:
        _module(module)
        return super().find_class(module, name)


class Shipper:
    """Each side has one. A call that is sent and comes back in the answer is that very call."""

    def __init__(self) -> None:
        self._shared = shared_objects()
        self._positions = {id(x): position for position, x in enumerate(self._shared)}
        self._sent: list[Any] = []

    def pack_request(self, request: Any) -> bytes:
        pickler = _Pickler(file := io.BytesIO(), self._positions.get)
        pickler.dump(request)
        self._sent = list(pickler.sent)
        pickler.dump(self._sent)
        return file.getvalue()

    def unpack_request(self, data: bytes) -> Any:
        self._sent = []
        unpickler = _Unpickler(data, self._shared)
        request, self._sent = unpickler.load(), unpickler.load()
        return request

    def pack_answer(self, answer: Any) -> bytes:
        sent = {id(x): position for position, x in enumerate(self._sent, len(self._shared))}
        _Pickler(file := io.BytesIO(), lambda key: sent.get(key, self._positions.get(key))).dump(answer)
        return file.getvalue()

    def unpack_answer(self, data: bytes) -> Any:
        return _Unpickler(data, self._shared + self._sent).load()
