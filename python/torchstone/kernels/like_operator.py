"""A kernel that is judged by the calls, the oracle and the gradients of an operator."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from inspect import Parameter
from random import Random
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Raises, Reference
from torchstone.catalogue.calls import Call, Form
from torchstone.catalogue.covering import AtRandom
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.family import Axis
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.picking import Kind, Pick
from torchstone.catalogue.spaces import declared_space
from torchstone.core import dtypes
from torchstone.core.arrays import Array, array, leaves
from torchstone.core.errors import UsageError, unknown
from torchstone.core.kernel import Kernel
from torchstone.core.layouts import PLAIN, Layout
from torchstone.kernels.allowances import ATTENTION, for_a_kernel
from torchstone.kernels.binding import EMPTY, UNKNOWN, Binding, parameters_of
from torchstone.kernels.into_domain import (
    OutsideDomainError,
    Place,
    as_incoming,
    holding,
    in_rank,
    top_rank,
    wrapped,
)
from torchstone.kernels.subject import Subject, by_inputs
from torchstone.operators.gradients.double_precision import wide_values
from torchstone.operators.gradients.gradient_oracles import first_pass
from torchstone.operators.references import oracle_of, reference

_PRODUCTS = ("matmul", "mm", "bmm", "addmm", "baddbmm", "nn.functional.linear", ATTENTION)
#: Few kernels give these a gradient.
_CONSTANTS = ("attn_mask", "target")
#: The keywords by which an oracle serves several operators.
_INTERNAL = ("log", "safe", "subtract")
_MOST_BASES = 4
#: A head size that nearly every kernel of attention takes.
_HEAD = 32
#: What a call from a space may cost, in elements.
_ORDINARY, _LARGE = 16_000, 400_000


def _operator_parameters(op: Operator, calls: Sequence[Call]) -> list[Parameter]:
    """The oracle has the operator's signature. Failing that, the calls show one."""
    oracle, keywords = oracle_of(op), {key: None for call in calls for key in call.kwargs}
    if oracle and (found := parameters_of(oracle)) is not None:
        preset = oracle.keywords if isinstance(oracle, partial) else ()
        found = [x for x in found if x.name in keywords or x.name not in (*preset, *_INTERNAL)]
        if keywords.keys() <= {x.name for x in found}:
            return found
    counts = [len(call.args) for call in calls]
    kind = Parameter.POSITIONAL_ONLY
    return [
        *(
            Parameter(f"argument{n + 1}", kind, default=EMPTY if n < min(counts) else None)
            for n in range(max(counts, default=0))
        ),
        *(Parameter(key, Parameter.KEYWORD_ONLY, default=UNKNOWN) for key in keywords),
    ]


class LikeOperator(Subject):
    def __init__(self, function: Callable[..., Any], kernel: Kernel, op: Operator) -> None:
        super().__init__(function, kernel, op)
        self.is_tiled, self.has_heads = op.name in _PRODUCTS, op.name == ATTENTION
        self.has_channels = op.name.endswith(("group_norm", "batch_norm", "instance_norm"))
        self.takes_masks = op.name in ("softmax", "log_softmax", "logsumexp") and not self.domain.finite
        supported = op.dtypes("cpu") or op.dtypes("cuda")
        dtype = torch.float32 if torch.float32 in supported else supported[0]
        calls = [*op.calls("typical", dtype), *op.calls("arguments", dtype)]
        theirs, own = _operator_parameters(op, calls), parameters_of(function)
        for name in (*self.domain.fixed, *self.domain.constants):
            if name not in (names := [x.name for x in theirs]):
                raise unknown(f"argument of {op}", name, names)
        tensors = {
            parameter.name
            for call in calls
            for n, parameter in enumerate(theirs)
            if isinstance(call.args[n] if n < len(call.args) else call.kwargs.get(parameter.name), Array)
        }
        #: A kernel that does not name its parameters gets the operator's arguments as they are.
        self._is_bound = own is not None
        self._binding = Binding(theirs if own is None else own, theirs, tensors, op.full_name)
        self._tensors, self._implied = tensors, self._implied_arguments()

    def _implied_arguments(self) -> dict[str, Any]:
        """The values of those that the kernel has no parameter for."""
        binding, implied = self._binding, {}
        for name in (x for x in binding.lacking if x not in (*self.domain.fixed, "normalized_shape")):
            implied[name] = binding.defaults[name]
            if implied[name] is EMPTY and name != "dim":
                raise UsageError(
                    f"the kernel has no parameter for {name} of {self.op}; "
                    f"add one, or declare its value with fixed={name}:VALUE in the domain"
                )
        implied |= {"dim": -1} if implied.get("dim") is EMPTY else {}
        words = [f"{name}={value!r}" for name, value in implied.items()]
        words += ["normalized_shape=the last dimension"] if "normalized_shape" in binding.lacking else []
        if words:
            self.left_out.append(f"the kernel lacks parameters, so every call has {', '.join(words)}")
        return implied | self.domain.fixed

    def _named(self, call: Call) -> dict[str, Any]:
        try:
            return self._binding.named(call.args, call.kwargs)
        except TypeError:
            raise OutsideDomainError("another overload of the operator") from None

    def _with(self, call: Call, changes: Mapping[str, Any]) -> Call:
        named, defaults = self._named(call), self._binding.defaults

        def is_new(key: str, value: Any) -> bool:
            old = named.get(key, defaults[key])
            return old is not value and (isinstance(value, Array) or repr(old) != repr(value))

        if not (changes := {key: value for key, value in changes.items() if is_new(key, value)}):
            return call
        args = [changes.pop(key, value) for key, value in zip(defaults, call.args, strict=False)]
        kwargs = {key: x for key, x in (call.kwargs | changes).items() if x is not defaults[key]}
        return self.op.bind(Call(call.label, *args, **kwargs)).variant("", procedure=call.procedure)

    def adapted(self, call: Call) -> Call:
        if call.spelling or call.form is not Form.FUNCTION or "out" in call.kwargs:
            raise OutsideDomainError("another form of the operator")
        ranks = self.domain.ranks
        rank = min(ranks, key=lambda n: abs(n - top_rank(call))) if ranks else top_rank(call)
        call = self._unbroadcast(self._completed(self._in_rank(call, rank)))
        return self.in_one_shape(self._in_one_width(call))

    def _in_rank(self, call: Call, rank: int) -> Call:
        """Lines that the kernel takes to be rows are moved there first."""
        named, changes = self._named(call), dict(self._implied)
        first, x = next(iter(named.items()), ("", None))
        dim, shape = named.get("dim"), named.get("normalized_shape")
        is_reshaped = rank != top_rank(call)
        if isinstance(x, Array) and x.ndim and type(dim) is int and len(call.operands) == 1:
            target = changes.get("dim", -1 if is_reshaped else dim)
            if type(target) is int and -x.ndim <= target < x.ndim:
                changes["dim"] = target
                if target % x.ndim != dim % x.ndim:
                    changes[first] = holding(x, np.moveaxis(x.data, dim, target))
        if shape and len(shape) > 1 and (is_reshaped or "normalized_shape" in self._binding.lacking):
            for key, y in named.items():
                if isinstance(y, Array):
                    changes.setdefault(
                        key, holding(y, y.data.reshape(*y.shape[: -len(shape)], math.prod(shape)))
                    )
        call = self._with(call, changes)
        call = in_rank(call, rank) if rank != top_rank(call) else call
        if not shape:
            return call
        count = 1 if is_reshaped or "normalized_shape" in self._binding.lacking else len(shape)
        return self._with(call, {"normalized_shape": call.args[0].shape[-count:]})

    def _completed(self, call: Call) -> Call:
        """A parameter for which the kernel does not take None gets a value."""
        named, changes = self._binding.defaults | self._named(call), dict[str, Any]()
        for key, parameter in self._binding.taken.items():
            if key in self._tensors and type(named[key]) in (bool, int, float, complex) and self._is_bound:
                raise OutsideDomainError("a number in the place of a tensor")
            if named[key] is UNKNOWN and parameter.default is EMPTY:
                raise OutsideDomainError(f"no {key}")
            if named[key] is not None or parameter.default is None or key in self.domain.fixed:
                continue
            x = call.operands[0] if call.operands else None
            if key == "eps":
                changes[key] = 1e-6
            elif key == "scale" and self.op.name == ATTENTION and x:
                changes[key] = max(x.shape[-1], 1) ** -0.5
            elif key in ("weight", "bias") and "normalized_shape" in named and x:
                changes[key] = Draw(f"{call.label}/{key}").ordinary(named["normalized_shape"], x.dtype)
            else:
                raise OutsideDomainError(f"no {key}")
        return self._with(call, changes)

    def _unbroadcast(self, call: Call) -> Call:
        operands = call.operands
        if self.domain.broadcasts or len(operands) < 2:
            return call
        if self.op.traits.elementwise:
            try:
                shape = np.broadcast_shapes(*(x.shape for x in operands))
            except ValueError:
                raise OutsideDomainError("shapes that do not broadcast") from None
            full = {x: holding(x, np.broadcast_to(x.data, shape)) for x in operands if x.shape != shape}
            return call.mapped("", lambda x: full.get(x, x) if isinstance(x, Array) else x) if full else call
        if self.op.name == "matmul" and (min(x.ndim for x in operands) < 2 or _batches(call.args, 2) > 1):
            raise OutsideDomainError("broadcasting")
        if self.has_heads and _batches(call.args[:3], 3 if self._named(call).get("enable_gqa") else 2) > 1:
            raise OutsideDomainError("broadcasting")
        return call

    def _in_one_width(self, call: Call) -> Call:
        return self._with_value_width(call, call.args[0].shape[-1]) if self._has_one_width else call

    @property
    def _has_one_width(self) -> bool:
        return self.has_heads and (self.domain.same_width or self.domain.same_shape)

    def _with_value_width(self, call: Call, width: int) -> Call:
        value = call.args[2]
        return self._with(call, {"value": wrapped(value, (*value.shape[:-1], width))})

    def with_defaults(self, call: Call, only: Sequence[str] = ()) -> Iterator[Call]:
        for key in (x for x in self._binding.taken if x not in self.domain.fixed and x in (only or [x])):
            default = self._binding.defaults[key]
            if default is not EMPTY and (made := self._with(call, {key: default})) is not call:
                yield made.variant("", label=f"{call.label}+without-{key}")

    def other_widths(self, call: Call) -> Iterator[Call]:
        widths = (2 * _HEAD, _HEAD // 2) if self.has_heads and not self._has_one_width else ()
        return (self._with_value_width(call, n).variant("", label=f"{call.label}+values={n}") for n in widths)

    def require_inside(self, call: Call) -> None:
        super().require_inside(call)
        floats = {x.dtype for x in call.operands if dtypes.is_inexact(x.dtype)}
        is_mixed = len(floats) > 1 or (
            self.op.traits.elementwise and len({x.dtype for x in call.operands} - {torch.bool}) > 1
        )
        if is_mixed and not self.domain.mixed_dtypes:
            raise OutsideDomainError("mixed dtypes")

    def places(self, call: Call) -> Iterator[tuple[int, Place]]:
        mask = self._named(call).get("attn_mask")
        return ((n, (dim, x.ndim)) for x in call.operands if x is not mask for dim, n in enumerate(x.shape))

    def row_dim(self, call: Call) -> int:
        if call.derived_from or not call.operands:
            return -1
        try:
            dim, rank = self._named(call).get("dim"), call.operands[0].ndim
        except OutsideDomainError:  # the shrinker asks before it knows whether a call is valid
            return -1
        return dim if type(dim) is int and -rank <= dim < rank else -1

    def kept(self, call: Call) -> list[Array]:
        named = self._named(call)
        return [x for key in (*_CONSTANTS, *self.domain.constants) if isinstance(x := named.get(key), Array)]

    def for_kernel(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return self._binding.for_kernel(args, kwargs) if self._is_bound else (args, kwargs)

    def own_calls(self, axis: Axis, dtype: torch.dtype) -> Iterator[Call]:
        """Many kernels take only matrices, so a call of a higher rank comes as one too."""
        for call in self.op.calls(axis, dtype):
            yield call
            if not self.domain.ranks and top_rank(call) > 2 and self.op.name != ATTENTION:
                try:
                    yield self._in_rank(call, 2).variant("", label=f"{call.label}+matrix")
                except OutsideDomainError:
                    continue

    def bases(self, dtype: torch.dtype) -> list[Call]:
        """Those with the most tensors and the most sizes, and no two of one structure."""
        found: dict[object, Call] = {}
        for call in (x for axis in ("typical", "batched", "arguments") for x in self.own_calls(axis, dtype)):
            try:
                call = self._with_flags(self.adapted(call))
                if self.has_heads:
                    call = self._with_usual_heads(call)
                if not self.is_valid(self.fitted(call)):
                    continue
            except OutsideDomainError:
                continue
            named = self._named(call)
            dim = named["dim"] % max(top_rank(call), 1) if type(named.get("dim")) is int else None
            words = [repr(named.get(key) or None) for key in ("dtype", "reduction", "enable_gqa")]
            structure = tuple((x.ndim, x.dtype) for x in call.operands), dim, *words
            if structure not in found or _richness(call) > _richness(found[structure]):
                found[structure] = call
        ranked = sorted(found.values(), key=lambda x: (top_rank(x) != self._usual_rank, -len(x.operands)))
        if self.has_heads:  # many kernels take no mask, or none with is_causal; and one head costs less
            ranked.sort(key=lambda x: x.args[0].shape[:-2] != x.args[1].shape[:-2])
            ranked.sort(key=lambda x: (top_rank(x) != self._usual_rank, len(x.operands) > 3))
        firsts = list({top_rank(x): x for x in reversed(ranked)}.values())
        return sorted(ranked, key=lambda x: x not in firsts)[:_MOST_BASES]

    @staticmethod
    def _with_usual_heads(call: Call) -> Call:
        if len({id(x) for x in call.args[:3]}) < 3:
            raise OutsideDomainError("one tensor in several roles")
        heads = {x: wrapped(x, (*x.shape[:-1], _HEAD)) for x in call.args[:3]}
        return call.mapped("", lambda x: heads.get(x, x) if isinstance(x, Array) else x)

    @property
    def _usual_rank(self) -> int:
        return 4 if self.has_heads or self.has_channels or self.op.name.endswith("2d") else 2

    def _with_flags(self, call: Call) -> Call:
        """Spelled out, they can be turned."""
        named, defaults = self._named(call), self._binding.defaults
        flags = [key for key in self._binding.taken if type(defaults[key]) is bool and key not in named]
        added = {key: defaults[key] for key in flags if key not in self.domain.fixed}
        return self.op.bind(Call(call.label, *call.args, **call.kwargs, **added)) if added else call

    def drawn(self, dtype: torch.dtype, rng: Random, name: str, *, large: bool = False) -> Call | None:
        if not (space := declared_space(self.op)):
            return None
        pick = Pick(AtRandom(rng), _LARGE if large else _ORDINARY, Kind.LARGE if large else Kind.ORDINARY)
        call = space.build(self.op, dtype, pick, Draw(f"{self.op}/{dtypes.name_of(dtype)}/{name}"))
        return self.op.bind(call.variant("", label=name))

    def is_valid(self, call: Call, *, finite: bool = False) -> bool:
        if (is_fatal := self.op.traits.fatal_on_cpu) and is_fatal(call):
            return False
        try:
            results = wide_values(call)
        except Exception as error:
            return isinstance(error, NotImplementedError) and not finite  # the CPU need not have it
        return not finite or all(np.isfinite(x).all() for x in results if isinstance(x, np.ndarray))

    def forward(self, call: Call, *, is_varied: bool = True) -> Reference | None:
        """An oracle need not be right for values that its operator's own calls never have."""
        if not self.is_valid(call):
            return None
        try:
            answer = reference(call)
        except Exception:
            if is_varied:
                return None
            raise
        # Double precision has another default epsilon, and so says nothing.
        is_checked = is_varied and (self._binding.defaults | self._named(call)).get("eps", 0) is not None
        if isinstance(answer.result, Raises) or (is_checked and not _agrees_with_double(call, answer)):
            return None
        return for_a_kernel(call, answer)

    def backward(self, call: Call, incoming: Layout = PLAIN) -> Call | None:
        def laid_out(seed: Array) -> tuple[Array, int]:
            if incoming.overlaps and not seed.data.all():
                return seed, 1
            return as_incoming(self.domain, seed, incoming), seed.size if incoming.overlaps else 1

        if not self.forward(call) or not (found := first_pass(call, laid_out)):
            return None
        of, whole = found
        if of.call.function is not call.function or of.changed or not whole.expected:
            return None
        whole = whole.variant("", seeded=of.outputs, expected=for_a_kernel(whole, whole.expected))
        kept = self.kept(call)
        return by_inputs(whole, [n for n, x in enumerate(call.operands) if x not in kept])


def _batches(operands: Sequence[Array], trailing: int) -> int:
    return len({(x.ndim, x.shape[:-trailing]) for x in operands})


def _richness(call: Call) -> int:
    """How many sizes can be varied apart."""
    return len({n for x in call.operands for n in x.shape if n > 1})


def _agrees_with_double(call: Call, answer: Reference) -> bool:
    """Whether PyTorch in double precision, rounded once, meets the oracle."""
    if call.op.traits.random:
        return True
    try:
        results = wide_values(call)
    except NotImplementedError:
        return True
    return not any(
        compare(array(got, want.dtype), want)
        for got, want in zip(results, leaves(answer.result), strict=False)
        if isinstance(want, Expected)
    )
