"""The overloads beneath a model's calls, on a device that takes each of PyTorch's composites.

The calls run on the meta device, so their sizes cost nothing and no backend is needed.
"""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.catalogue.calls import DEVICE
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import leaves, map_leaves
from torchstone.device.fallback import with_tensors
from torchstone.device.routes import ADDING_IN_PLACE, composite_key, is_direct
from torchstone.models.replay.aten_calls import AtenCall, TensorSpec
from torchstone.models.replay.model_cases import ModelCase

_aten: Any = torch.ops.aten
_META = torch.device("meta")


class Node(NamedTuple):
    #: Such as `aten::add.out`.
    overload: str
    #: Those of its arguments on the device.
    dtypes: frozenset[str]
    #: What its composite calls.
    parts: list["Node"]

    @property
    def packet(self) -> str:
        return self.overload.partition("::")[2].partition(".")[0]

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def trees_of(case: ModelCase) -> list[Node]:
    """One for each of its calls that may take a path of its own."""
    distinct = {_kind(call): call for call in case.calls.values() if call}
    return [_tree(call) for call in distinct.values()]


def _kind(call: AtenCall) -> Hashable:
    def described(x: Any) -> Any:
        if isinstance(x, TensorSpec):
            return x.dtype, x.ndim, x.strides is None, x.host
        return type(x) if type(x) in (int, float) else x

    return call.overload, call.backward, repr(map_leaves(described, (call.args, call.kwargs)))


def _tree(call: AtenCall) -> Node:
    """A call that the meta device refuses, such as `nonzero`, has the parts that it got to."""
    tracer = _Tracer(adds_in_place=call.packet in ADDING_IN_PLACE)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        made = call.with_tensors({x: _tensor(x) for x in call.tensors})
        args, kwargs = map_leaves(lambda x: _META if x is DEVICE else x, (made.args, made.kwargs))
        with tracer:
            result = call.overload(*args, **kwargs)
            if call.backward:
                result.backward(torch.empty_like(result))
    name = call.overload.name()
    if [x.overload for x in tracer.found] == [name]:
        return tracer.found[0]
    return Node(name, frozenset(dtypes.name_of(x.dtype) for x in call.tensors if not x.host), tracer.found)


def _tensor(x: TensorSpec) -> torch.Tensor:
    if x.host and not x.shape:
        return torch.ones((), dtype=x.dtype)
    strides = x.strides or layouts.dense_strides(x.shape)
    return torch.empty_strided(x.shape, strides, dtype=x.dtype, device=_META, requires_grad=x.requires_grad)


class _Tracer(TorchDispatchMode):
    def __init__(self, *, adds_in_place: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: list[Node] = []
        self._adds_in_place = adds_in_place

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._adds_in_place and func is _aten.add.Tensor:
            func, args = _aten.add_.Tensor, (args[0].clone(), *args[1:])
        given = list(leaves((args, kwargs)))
        tensors = [x for x in given if isinstance(x, torch.Tensor) and x.is_meta]
        if not tensors and not any(isinstance(x, torch.device) and x == _META for x in given):
            return func(*args, **kwargs)
        used = {x.dtype for x in tensors} | {x for x in given if isinstance(x, torch.dtype)}
        self.found.append(node := Node(func.name(), frozenset(map(dtypes.name_of, used)), []))
        if (key := composite_key(func)) and not is_direct(func):
            takes_numbers = torch._C._should_allow_numbers_as_tensors(func._opname)
            with suppress(Exception), _Tracer() as inner:
                inner.found = node.parts
                return func._op_dk(key, *(args if takes_numbers else with_tensors(func, args)), **kwargs)
        outs = {x: x.shape for x in leaves(kwargs) if isinstance(x, torch.Tensor)}
        result = func(*args, **kwargs)
        if any(x.shape != shape for x, shape in outs.items()):  # a kernel must resize its `out=`
            self.found.append(Node("aten::resize_", node.dtypes, []))
        return result
