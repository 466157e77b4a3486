"""A kernel that is judged by the user's own reference, on variations of one example."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Reference, Unverifiable, exact, within
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.family import Axis
from torchstone.catalogue.operator import Operator
from torchstone.core import dtypes, float_errors
from torchstone.core.arrays import Array, array, leaves, map_leaves, read, tensor_of
from torchstone.core.dtypes import Data
from torchstone.core.errors import UsageError, describe_exception, unknown
from torchstone.core.host import NoStockKernelsError, with_stock_kernels
from torchstone.core.kernel import Kernel
from torchstone.core.layouts import PLAIN, Layout
from torchstone.core.vocabulary import OracleKind
from torchstone.kernels.binding import parameters_of
from torchstone.kernels.into_domain import Place, as_incoming
from torchstone.kernels.rounding_noise import PRODUCTS, InDouble, WithRoundings
from torchstone.kernels.subject import Subject
from torchstone.kernels.untying import untied

#: So many runs with roundings are made, and a result may be off by so many times the most that it moved.
_RUNS, _MARGIN = 8, 3
_SOURCE = "your reference in double precision"
MOST_EXAMPLE_ELEMENTS = 2**24


def _not_an_operator(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("PyTorch has no such operator")


def stand_in(kernel: Kernel) -> Operator:
    """What calls and cases need of an operator. Its name is none of PyTorch's."""
    info: Any = SimpleNamespace(
        name=kernel.function.replace(":", "."),
        variant_test_name="",
        op=_not_an_operator,
        method_variant=None,
        inplace_variant=None,
        supports_out=False,
    )
    return Operator(info, {})


@dataclass(frozen=True)
class _Evaluation:
    """The reference's results for some arguments, or its gradients. Another process may compute it."""

    reference: Callable[..., Any]
    args: Any
    #: The operands to differentiate by, and the incoming gradient for the results at some positions.
    inputs: Sequence[Array] = ()
    seeds: Sequence[tuple[int, Array]] = ()

    def run(self, mode: InDouble | None = None) -> Any:
        def tensor(x: Array) -> torch.Tensor:
            plain = tensor_of(x.bits.copy(), x.dtype)
            return plain.double() if mode and x.dtype.is_floating_point else plain

        tensors = {x: tensor(x) for x in leaves(self.args) if isinstance(x, Array)}
        if isinstance(mode, WithRoundings):  # at a kink or a tie, the gradient of either side is right
            tensors |= {x: mode.moved(tensors[x]) for x in self.inputs}
        inputs = [tensors[x].requires_grad_() for x in self.inputs]
        seeds = [tensor(x) for _, x in self.seeds]
        given = {x: value.clone() for x, value in tensors.items()}  # the reference may work in place
        with torch.set_grad_enabled(bool(inputs)), mode or nullcontext():
            result = self.reference(*map_leaves(lambda x: given[x] if isinstance(x, Array) else x, self.args))
            if inputs:
                outputs = [list(leaves(result))[n] for n, _ in self.seeds]
                pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
                outputs, seeds = [y for y, _ in pairs], [seed for _, seed in pairs]
                result = torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
        return map_leaves(lambda x: read(x) if isinstance(x, torch.Tensor) else x, result)

    def traced(self) -> tuple[set[str], set[int]]:
        self.run(mode := InDouble())
        return mode.names, mode.halved

    def expected(self, dtype: torch.dtype) -> Any:
        """As the results are nested; None if the reference refuses the call."""
        try:
            narrow = self.run()
        except Exception:
            return None
        try:
            modes = [InDouble(), *(WithRoundings(dtype, seed) for seed in range(_RUNS))]
            with float_errors.ignoring():
                runs = zip(*(leaves(self.run(mode)) for mode in modes), strict=True)
                result = map_leaves(lambda x: _expected(x, *next(runs)), narrow)
        except Exception as error:
            return Unverifiable(f"in double precision the reference gives {describe_exception(error)}")
        pairs = zip(leaves(narrow), leaves(result), strict=True)
        if any(isinstance(want, Expected) and compare(got, want) for got, want in pairs):
            name = dtypes.name_of(dtype)
            return Unverifiable(
                f"the reference in {name} is itself outside the bound: it overflows, or is random"
            )
        return result


def _expected(narrow: Any, true: Any, *others: Any) -> Any:
    if not isinstance(narrow, Array):
        return narrow
    if not dtypes.is_inexact(narrow.dtype):
        unstable = np.any([other.data != true.data for other in others], axis=0)
        return exact(true.data, narrow.dtype).unspecified_where(unstable).maybe_viewing()
    moves = [np.where(other.data == true.data, 0, np.abs(other.data - true.data)) for other in others]
    movement: Data = np.max(moves, axis=0)
    is_open = ~np.isfinite(movement)
    movement = np.where(is_open, 0, movement)
    # A few runs may by chance move one element too little, but not most of its row.
    usual = np.median(movement, axis=-1, keepdims=True) if movement.ndim and movement.size else movement
    expected = within(true.data, narrow.dtype, _MARGIN * movement + usual, _SOURCE)
    return expected.unspecified_where(is_open).maybe_viewing()


class LikeReference(Subject):
    def __init__(
        self, function: Callable[..., Any], kernel: Kernel, reference: Callable[..., Any], example: Any
    ) -> None:
        super().__init__(function, kernel, stand_in(kernel))
        if not callable(reference):
            raise UsageError(f"the reference is not callable: it is of type {type(reference).__name__}")
        if reference is function:
            raise UsageError("the kernel is its own reference, which would verify nothing")
        tensors = [x for x in leaves(example) if isinstance(x, torch.Tensor)]
        if not isinstance(example, tuple | list) or not tensors:
            raise UsageError(f"the example must be a tuple of arguments with a tensor, not {example!r:.60}")
        if sum(x.numel() for x in tensors) > MOST_EXAMPLE_ELEMENTS:
            raise UsageError(
                f"the example has more than {MOST_EXAMPLE_ELEMENTS:,} elements; give a small one"
            )
        if any(x.is_complex() or x.layout is not torch.strided or x.is_meta for x in tensors):
            raise UsageError(
                "the example's tensors must be dense and real; pass complex ones with view_as_real"
            )
        self._reference = reference
        arrays = {id(x): read(x) for x in tensors}
        self._example = self.op.bind(Call("example", *map_leaves(lambda x: arrays.get(id(x), x), example)))
        self._kept = self._positions_of(self.domain.constants)
        operands = self._example.operands
        #: The positions of the operands that the example says need a gradient.
        self.marked = [operands.index(arrays[id(x)]) for x in tensors if x.requires_grad]
        #: Those that the kernel was seen to give none, when the example marks none.
        self.without_gradient: set[int] = set()
        #: Whether tensors of a lower rank than the first keep the example's dtype, as tables often must.
        self.keeps_tables = False
        try:
            with_stock_kernels(_Evaluation(reference, self._example.args).run)
            names, self._halved = with_stock_kernels(_Evaluation(reference, self._example.args).traced)
        except NoStockKernelsError:
            problem = "an import overrides PyTorch's kernels, so the reference must be in a module of its own"
            raise UsageError(problem) from None
        except Exception as error:
            raise UsageError(f"on the example, the reference gives {describe_exception(error)}") from error
        self.is_tiled = any(name.endswith(PRODUCTS) or "attention" in name for name in names)
        self.has_heads = self.is_tiled and any("attention" in x or "softmax" in x for x in names)
        self._untied = untied(self._example, self._is_usable)

    def _is_usable(self, call: Call) -> bool:
        return all(self.domain.admits(n, *place) for n, place in self.places(call)) and self.is_valid(call)

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        known = [x.name for x in parameters_of(self._reference) or ()]
        named = dict(zip(known, self._example.args, strict=False))
        for name in names:
            if name not in named:
                raise unknown("argument of the reference", name, named)
        chosen = [x for name in names for x in leaves(named[name]) if isinstance(x, Array)]
        return list(map(self._example.operands.index, chosen))

    def own_calls(self, axis: Axis, dtype: torch.dtype) -> Iterator[Call]:
        return iter(self._in_dtype(self._example, dtype) if axis == "typical" else ())

    def bases(self, dtype: torch.dtype) -> list[Call]:
        return self._in_dtype(self._untied, dtype)

    def _in_dtype(self, call: Call, dtype: torch.dtype) -> list[Call]:
        """Tensors of another dtype than the first floating-point one keep theirs."""
        own = next((x.dtype for x in self._example.operands if x.dtype.is_floating_point), None)
        if own is None or not dtype.is_floating_point:
            first = dtypes.parse(self.domain.dtypes[0]) if self.domain.dtypes else torch.float32
            return [call] if own is None and dtype == first else []

        def converted(x: Any) -> Any:
            if isinstance(x, Array) and x.dtype == own:
                is_table = x.ndim < call.operands[0].ndim or x in self.kept(call)
                return x if self.keeps_tables and is_table else array(x.data, dtype)
            return dtype if x is own else x

        return [call.mapped("", converted)]

    def kept(self, call: Call) -> list[Array]:
        return [call.operands[n] for n in self._kept]

    def even_sizes(self) -> set[int]:
        return self._halved

    def places(self, call: Call) -> Iterator[tuple[int, Place]]:
        """Any size is right where the example broadcasts, in its constants, and in a table for half a row."""
        width = self._example.operands[0].shape[-1:]
        for position, (x, given) in enumerate(zip(call.operands, self._example.operands, strict=True)):
            is_table = given.ndim and not self.is_tiled and (2 * given.shape[-1],) == width
            if position not in self._kept and not is_table:
                yield from ((n, (dim, x.ndim)) for dim, n in enumerate(x.shape) if given.shape[dim] != 1)

    def is_valid(self, call: Call, *, finite: bool = False) -> bool:
        try:
            results = leaves(with_stock_kernels(_Evaluation(self._reference, call.args).run))
        except Exception:
            return False
        return not finite or all(np.isfinite(x.data).all() for x in results if isinstance(x, Array))

    def _answer(self, call: Call, evaluation: _Evaluation) -> Reference | None:
        floats = [x.dtype for x in call.operands if x.dtype.is_floating_point]
        dtype = max(floats, key=lambda x: dtypes.format_of(x).eps, default=torch.float32)
        try:
            result = with_stock_kernels(evaluation.expected, dtype)
        except NoStockKernelsError as error:
            result = Unverifiable(str(error))
        kind = OracleKind.CPU if dtype == torch.float64 or not floats else OracleKind.WIDER
        return None if result is None else Reference(result, kind)

    def forward(self, call: Call, *, is_varied: bool = True) -> Reference | None:
        return self._answer(call, _Evaluation(self._reference, call.args))

    def backward(self, call: Call, incoming: Layout = PLAIN) -> Call | None:
        if not self.is_valid(call, finite=True):
            return None
        results = list(leaves(with_stock_kernels(_Evaluation(self._reference, call.args).run)))
        draw, seeds = Draw(f"{self.op}/{call.label}/incoming"), {}
        for n, y in enumerate(results):
            if isinstance(y, Array) and y.dtype.is_floating_point:
                seed = draw.magnitudes(y.shape, y.dtype, -2, 1)
                seeds[n] = as_incoming(self.domain, seed, incoming)
        floats = [n for n, x in enumerate(call.operands) if x.dtype.is_floating_point]
        inputs = [n for n in self.marked or floats if n not in (*self._kept, *self.without_gradient)]
        operands = [call.operands[n] for n in inputs]
        evaluation = _Evaluation(self._reference, call.args, operands, list(seeds.items()))
        if not (seeds and inputs and (answer := self._answer(call, evaluation))):
            return None
        return self.op.bind(Call(call.label, call.args, {}, list(seeds.values()))).variant(
            "",
            derived_from=("backward", call),
            differentiated=tuple(inputs),
            seeded=tuple(seeds),
            expected=answer,
        )
