"""Adds steps to a program, and makes its random choices."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, TypeVar

import numpy as np
import torch

from torchstone.catalogue.covering import index_below
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes, ids, layouts
from torchstone.core.arrays import Array, array, leaves, map_leaves, read
from torchstone.core.dtypes import Data
from torchstone.core.layouts import PLAIN, Layout
from torchstone.explain.source import UnscriptableError
from torchstone.operators.families import catalogue
from torchstone.support.compile.call_graphs import statements
from torchstone.support.compile.programs.interpreter import Interpreter
from torchstone.support.compile.programs.steps import Ref, RejectedError, Step

_T = TypeVar("_T")
_LAYOUTS: tuple[Layout, ...] = (
    layouts.TRANSPOSED,
    layouts.CHANNELS_LAST,
    layouts.PERMUTED,
    layouts.SLICED,
    layouts.STRIDED,
)
_LAYOUTS += (layouts.TRANSPOSED, layouts.CHANNELS_LAST, layouts.MISALIGNED)


@dataclass(frozen=True, eq=False)
class Var(Ref):
    tensor: torch.Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    @property
    def data(self) -> Data:
        return read(self.tensor).data

    def size(self, dim: int) -> Ref:
        """As source, so that it is symbolic where shapes are."""
        return Ref(f"{self}.shape[{dim}]")


def require(condition: object) -> None:
    if not condition:
        raise RejectedError


class Builder:
    def __init__(self, key: str, *, differentiable: bool) -> None:
        """Its choices depend on `key` and not on sizes, so that a program can be made again at others."""
        self._rng, self.draw, self.differentiable = Random(ids.seed(key)), Draw(key), differentiable
        self.interpreter = Interpreter()

    @property
    def steps(self) -> list[Step]:
        return self.interpreter.steps

    @property
    def variables(self) -> list[Var]:
        inputs = self.interpreter.inputs
        on_host = {name for name, x in inputs.items() if x.host}
        return [Var(name, x) for name, x in self.interpreter.tensors.items() if name not in on_host]

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """If a step inside is rejected, so are those before it, and the program goes on."""
        mark = self.interpreter.mark()
        try:
            yield
        except RejectedError:
            self.interpreter.go_back(mark)

    def chance(self, share: float) -> bool:
        return self._rng.random() < share

    def below(self, count: int) -> int:
        return index_below(count, self._rng)

    def one_of(self, options: Sequence[_T]) -> _T:
        require(options)
        return options[self.below(len(options))]

    def weighted(self, weights: Mapping[_T, int]) -> _T:
        return self.one_of([option for option, weight in weights.items() for _ in range(weight)])

    def shuffled(self, count: int) -> list[int]:
        return sorted(range(count), key=lambda _: self._rng.random())

    def dim(self, shape: Sequence[int], least: int = 0) -> int:
        """One of at least this size."""
        return self.one_of([dim for dim, size in enumerate(shape) if size >= least])

    def spelled(self, dim: int, rank: int) -> int:
        """Counted from either end."""
        return dim - rank if self.chance(0.4) else dim

    def given(self, x: Array) -> Var:
        name = f"x{len(self.interpreter.inputs)}"
        # Autograd refuses a write to a leaf.
        self.interpreter.give(name, replace(x), is_frozen=self.differentiable)
        return Var(name, self.interpreter.tensors[name])

    def holding(self, values: Any, dtype: torch.dtype, *, is_free: bool = False) -> Var:
        """A new input, at times in a layout of its own."""
        x = array(values, dtype, broadcastable=is_free)
        layout: Layout = self.one_of(_LAYOUTS) if self.chance(0.35) else PLAIN
        return self.given(x.laid_out(layout) if x.size and layout.suits(x.shape, dtype) else x)

    def fresh(self, shape: Sequence[int], dtype: torch.dtype) -> Var:
        """Small and dyadic, so that most results are exact. Gradients need finer values, to avoid ties."""
        require(dtype in dtypes.COMMON)
        if dtype == torch.bool:
            return self.holding(self.draw.mask(shape).data, dtype, is_free=True)
        grain = 1 if not dtypes.is_inexact(dtype) else 64 if self.differentiable else self.one_of((1, 2, 4))
        reach = self.one_of((4, 4, 120)) if grain == 1 and not dtypes.is_inexact(dtype) else 3 * grain
        values = self.draw.integers(
            shape, torch.complex128 if dtype.is_complex else torch.int64, -reach, reach
        )
        data = np.abs(values.data) if dtype == torch.uint8 else values.data
        return self.holding(data / grain if grain > 1 else data, dtype, is_free=True)

    def indices(self, shape: Sequence[int], count: int) -> Var:
        require(count)
        return self.holding(self.draw.indices(shape, count).data, torch.int64)

    def permutation(self, count: int) -> Var:
        return self.holding(self.draw.permutation(count).data, torch.int64)

    def _run(self, step: Step) -> list[Var]:
        done = self.interpreter.run(step)
        return [Var(name, self.interpreter.tensors[name]) for name in (*done.targets, *done.writes)]

    def moves(self, name: str, expression: str, *writes: Var, first: Sequence[str] = ()) -> list[Var]:
        """A step that only moves values, or makes a view or a constant. Its results precede `writes`."""
        return self._run(Step(name, (*first, f"result = {expression}"), tuple(map(str, writes))))

    def move(self, name: str, expression: str, *writes: Var) -> Var:
        return self.moves(name, expression, *writes)[0]

    def assign(self, target: Var, key: str, value: object) -> Var:
        return self.moves("__setitem__", "None", target, first=[f"{target}[{key}] = {value}"])[0]

    def call(self, name: str, *args: Any, **kwargs: Any) -> Var:
        """A step that an oracle confirms. It gives its first result."""
        return self.calls(catalogue()[name], args, kwargs)[0]

    def in_place(self, name: str, target: Var, *args: Any, **kwargs: Any) -> Var:
        op = catalogue()[name]
        return self.calls(op, (target, *args), kwargs, op.forms["inplace"], into=[target])[0]

    def calls(
        self,
        op: Operator,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        function: Any = None,
        *,
        into: Sequence[Var] = (),
        updates: Sequence[Var] = (),
        out: Any = None,
    ) -> list[Var]:
        """The results go `into` those tensors, if any. The operator also changes the `updates`."""
        refs = {x.text: x for x in leaves((args, kwargs, out)) if isinstance(x, Ref)}
        args, kwargs, out = map_leaves(
            lambda x: refs[x.text] if isinstance(x, Ref) else x, (args, kwargs, out)
        )
        first = next((x for x in refs.values() if isinstance(x, Var)), None)
        require(first is None or first.dtype in op.dtypes("cpu") or not first.dtype.is_floating_point)
        bound = {text: (x, partial(self._copy_of, text)) for text, x in refs.items()}
        try:
            lines = statements(
                function or op.function, op.name, args, kwargs | ({"out": out} if out else {}), bound
            )
        except UnscriptableError as error:
            raise RejectedError from error
        name = op.name + "_" * bool(into and not out and not op.name.endswith("_"))
        writes = tuple(dict.fromkeys(map(str, (*into, *updates))))
        return self._run(Step(name, tuple(lines), writes, op, (args, kwargs), bool(into)))

    def _copy_of(self, text: str) -> Any:
        return deepcopy(eval(text, {}, self.interpreter.tensors))
