"""Python source for values, and for the calls that a function makes of PyTorch."""

import base64
import textwrap
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name

from torchstone.catalogue.calls import DEVICE
from torchstone.core.arrays import bits_of, decode, map_leaves
from torchstone.core.dtypes import Data
from torchstone.core.literals import literal

_MOST_LITERALS = 200
_HOMES = ("torch", "torch.Tensor", "torch.nn.functional", "torch.autograd", "torch._C._nn", "torch._VF")


class UnscriptableError(Exception):
    """Something has no source that needs only torch."""


def number(x: Any) -> str:
    if isinstance(x, complex):
        return f"complex({number(x.real)}, {number(x.imag)})"
    return literal(x)


def _survives_as_literals(values: Data, raw: bytes, dtype: torch.dtype) -> bool:
    """No literal has a NaN's payload, and PyTorch drops its sign on the way to bfloat16."""
    if not np.any(values != values):
        return True
    plain = values.astype(np.complex128 if dtype.is_complex else np.float64)
    parts = plain.reshape(-1).view(np.float64)
    parts[:] = np.where(np.isnan(parts), np.copysign(np.nan, parts), parts)
    return bits_of(torch.tensor(plain.tolist(), dtype=dtype)).tobytes() == raw


def tensor(bits: Data, dtype: torch.dtype) -> str:
    """A dense CPU tensor with these bytes."""
    values, raw = decode(bits, dtype), bits.tobytes()
    if not values.size:
        return f"torch.empty({values.shape}, dtype={dtype})"
    if values.size > 4 and raw == raw[: bits.itemsize] * bits.size and abs(values.flat[0].item()) < 2**15:
        return f"torch.full({values.shape}, {number(values.flat[0].item())}, dtype={dtype})"
    if values.size > _MOST_LITERALS:
        packed = base64.b64encode(zlib.compress(raw)).decode()
        lines = "\n".join(packed[start : start + 100] for start in range(0, len(packed), 100))
        return f'unpack({dtype}, {values.shape}, """\n{lines}""")'
    if _survives_as_literals(values, raw, dtype):
        return _literals(values, dtype)
    width = min(dtype.itemsize, 8)
    integers = _literals(np.frombuffer(raw, f"i{width}"), getattr(torch, f"int{8 * width}"))
    return f"{integers}.view({dtype}).reshape({values.shape})"


def _literals(values: Data, dtype: torch.dtype) -> str:
    text = Names().of(values.tolist())
    if len(text) > 60:
        text = "\n" + textwrap.fill(
            text, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
        )
    return f"torch.tensor({text}, dtype={dtype})"


def _look_up(path: str) -> Any:
    found: Any = torch
    for name in path.split(".")[1:]:
        found = getattr(found, name, None)
    return found


def path_of(function: Any, hint: str = "") -> str | None:
    """The name under `torch` of this very function. `hint` is that of the operator that it is a form of."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{function}"
    own = getattr(function, "__name__", "")
    paths = [f"{home}.{name}" for name in (hint, f"{hint}_", own) if name for home in _HOMES]
    with suppress(Exception):
        paths += filter(None, [resolve_name(function)])
    return next((path for path in paths if _look_up(path) == function), None)


class Names:
    """Source for values, in which those that have a variable stand as that."""

    def __init__(self) -> None:
        #: By id. The value is kept, so that no other gets its id.
        self._known: dict[int, tuple[str, Any]] = {}

    def bind(self, value: Any, name: str) -> None:
        self._known[id(value)] = name, value

    def of(self, x: Any) -> str:
        if id(x) in self._known:
            return self._known[id(x)][0]
        if x is DEVICE or isinstance(x, torch.device):
            return "device"
        if isinstance(x, np.generic):
            return number(x.item())
        if isinstance(x, list):
            return f"[{', '.join(map(self.of, x))}]"
        if isinstance(x, tuple):
            return f"({', '.join(map(self.of, x))}{',' * (len(x) == 1)})"
        if isinstance(x, slice):
            return f"slice{self.of((x.start, x.stop, x.step))}"
        if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
            return str(x)
        if x is None or x is Ellipsis or type(x) in (bool, int, float, complex, str, range):
            return number(x)
        if callable(x) and (path := path_of(x)):
            return path
        raise UnscriptableError(type(x).__name__)

    def call(self, path: str, args: Any, kwargs: dict[str, Any]) -> str:
        parts = [*map(self.of, args), *(f"{key}={self.of(value)}" for key, value in kwargs.items())]
        if path.startswith("torch.Tensor.") and args:
            return f"{parts[0]}.{path.removeprefix('torch.Tensor.')}({', '.join(parts[1:])})"
        return f"{path}({', '.join(parts)})"


def _tensors(tree: Any, name: str) -> Iterator[tuple[torch.Tensor, str]]:
    if isinstance(tree, torch.Tensor):
        yield tree, name
    elif isinstance(tree, list | tuple):
        for index, item in enumerate(tree):
            yield from _tensors(item, f"{name}[{index}]")


def _anywhere(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Where the CPU has no kernel, results of the right shapes serve to record the calls that follow."""

    def moved(tree: Any, move: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        return map_leaves(lambda x: move(x) if isinstance(x, torch.Tensor) else x, tree)

    try:
        return func(*args, **kwargs)
    except NotImplementedError:
        args, kwargs = moved((args, kwargs), lambda x: x.to("meta"))
        return moved(func(*args, **kwargs), lambda x: torch.zeros_like(x, device="cpu"))


class _Recorder(TorchFunctionMode):
    def __init__(self, names: Names) -> None:
        self._names = names
        self.lines: list[str] = []
        #: The last call that gave no tensor, and what it gave.
        self.query: tuple[str, Any] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, variable = kwargs or {}, f"t{len(self.lines)}"
        own, attribute = (
            getattr(func, "__name__", ""),
            getattr(getattr(func, "__self__", None), "__name__", ""),
        )
        if own == "__get__":
            source = f"{self._names.of(args[0])}.{attribute}"
        elif path := path_of(func) or (f"torch.Tensor.{own}" if hasattr(torch.Tensor, own) else None):
            source = self._names.call(path, args, kwargs)
        else:
            raise UnscriptableError(own)
        self.lines.append(f"{variable} = {source}")
        result = _anywhere(func, args, kwargs)
        made = list(_tensors(result, variable))
        for value, name in made:
            self._names.bind(value, name)
        if not made and (result is not None or own == "__get__"):
            self.lines.pop()
            self.query = source, result
        return result


def statements(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], names: Names) -> list[str]:
    """What `function` asks of PyTorch with these CPU tensors, ending in `result = …`, or where it raises."""
    recorder = _Recorder(names)
    try:
        with recorder:
            result = function(*args, **kwargs)
    except UnscriptableError:
        raise
    except Exception as error:
        if not recorder.lines:
            raise UnscriptableError("it raises before it reaches PyTorch") from error
        return [*recorder.lines[:-1], f"result = {recorder.lines[-1].partition(' = ')[2]}"]
    answered = recorder.query and recorder.query[1] is result
    lines = [
        *recorder.lines,
        f"result = {recorder.query[0] if recorder.query and answered else names.of(result)}",
    ]
    if any("_make_dual" in line for line in lines):
        return ["with torch.autograd.forward_ad.dual_level():", *(f"    {line}" for line in lines)]
    return lines
