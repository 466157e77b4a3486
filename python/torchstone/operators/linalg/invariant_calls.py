"""Functions of a decomposition that do not depend on its free signs, phases and order.

Only these have derivatives that every device must agree on. Each works on tensors and on NumPy's arrays.
"""

import copy
from collections.abc import Callable

from torchstone.operators import Call, Limitation, Traits, Values, describe, leave_out, leaves


def _anchored(columns: Values) -> Values:
    """Each column times the conjugate of its first element, in which its phase cancels."""
    return columns * columns[..., :1, :].conj()


def of_eigh(values: Values, vectors: Values) -> tuple[Values, ...]:
    return _anchored(vectors), values


def of_eigvals(values: Values) -> tuple[Values, ...]:
    return ((values * values * values).sum(-1)[..., None, None],)


def of_eig(values: Values, vectors: Values) -> tuple[Values, ...]:
    return (_anchored(vectors) * values[..., None, :]).sum(-1)[..., None], *of_eigvals(values)


def of_qr(q: Values, r: Values) -> tuple[Values, ...]:
    k = min(q.shape[-2], r.shape[-1])
    return _anchored(q[..., :k]), r[..., :k, :] * q[..., :1, :k].sum(-2)[..., None]


def of_svd(u: Values, s: Values, vh: Values) -> tuple[Values, ...]:
    return *of_qr(u, vh), s


def _without_vectors(u: Values, s: Values, v: Values) -> tuple[Values, ...]:
    return (s,)


_INVARIANTS: dict[str, Callable[..., tuple[Values, ...]]] = {
    "linalg.eigh": of_eigh,
    "linalg.eig": of_eig,
    "linalg.eigvals": of_eigvals,
    "linalg.qr": of_qr,
    "qr": of_qr,
    "linalg.svd": of_svd,
    "svd": lambda u, s, v: of_svd(u, s, v.swapaxes(-1, -2).conj()),
}


def _invariants(call: Call) -> Call | None:
    """The decomposition, followed by a function of it that is the same on every device."""
    options, (m, n) = call.kwargs, call.args[0].shape[-2:]
    complete = options.get("mode") == "complete" or (call.op.name == "qr" and not options["some"])
    if options.get("mode") == "r" or (complete and m > n):
        return None
    decompose, fix, op = call.function, _INVARIANTS[call.op.name], copy.copy(call.op)
    if options.get("compute_uv") is False:
        fix = _without_vectors
    op.full_name += ".invariants"
    return call.variant("", op=op, function=lambda *args, **kwargs: fix(*leaves(decompose(*args, **kwargs))))


describe(Traits(differentiated=_invariants), *_INVARIANTS)
_NO_DERIVATIVE = "PyTorch has no derivative of these"
leave_out(Limitation("gradients", _NO_DERIVATIVE, part="complete Qs of tall matrices"), "qr", "linalg.qr")
leave_out(Limitation("gradients", _NO_DERIVATIVE, part="calls with mode='r'"), "linalg.qr")
