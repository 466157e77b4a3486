"""The fused optimizers, which compute in at least 32 bits and round each stored value once.

Hyperparameters may be rounded to the compute type before anything is derived from them, as on CUDA.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from torchstone.operators import Array, Expected, Reference, Step, bounds, dtypes, exact, gamma, oracle
from torchstone.operators.optimizers.optimizer_kernel_calls import ADAGRAD, ADAM, ADAMW, SGD, overloads

Tensors = Sequence[Array]


def _joined(tensors: Tensors) -> Step:
    """All elements of a list, since one long formula is cheaper than many short ones."""
    return Step.of(np.concatenate([x.data.ravel() for x in tensors]), dtypes.compute_type(tensors[0].dtype))


class _Update:
    """What all the optimizers share: the gradient that they use, and the lists that they write."""

    def __init__(
        self, params: Tensors, grads: Tensors, options: dict[str, Any], *, decays: bool = True
    ) -> None:
        self._params, self._updates = params, dict[Array, Any]()
        self._is_skipped = "found_inf" in options and options["found_inf"].data == 1
        self.param, grad, lr = _joined(params), _joined(grads), options["lr"]
        self.lr = self.param.constant(lr.data if isinstance(lr, Array) else lr)
        if "grad_scale" in options:
            grad = grad / grad.constant(options["grad_scale"].data)
            self.store(grads, grad)
        grad = -grad if options["maximize"] else grad
        decay = options["weight_decay"]
        self.grad = grad + self.param * decay if decays and decay else grad

    def by_element(self, by_tensor: Step) -> Step:
        return by_tensor.moved(lambda data: np.repeat(data, [x.size for x in self._params]))

    def store(self, tensors: Tensors, new: Step) -> None:
        if self._is_skipped:
            self._updates |= {x: exact(x.data, x.dtype) for x in tensors}
            return
        whole = new.expected("a fused step in at least 32 bits", tensors[0].dtype)
        fields = np.broadcast_arrays(whole.values, whole.bound, whole.unspecified)
        for x, (start, end) in zip(
            tensors, pairwise(np.cumsum([0, *(x.size for x in tensors)])), strict=True
        ):
            values, bound, unspecified = (field[start:end].reshape(x.shape) for field in fields)
            self._updates[x] = Expected(values, x.dtype, bound, whole.source, unspecified=unspecified)

    def finished(self, param: Step) -> Reference:
        self.store(self._params, param)
        return Reference(None, updates=self._updates)


def _blend(old: Step, new: Step, beta: float) -> Step:
    """β·old + (1 − β)·new. As old + (1 − β)·(new − old), or with new − β·new, no rounding shrinks with β."""
    size = np.abs(old.value) + np.abs(new.value) + new.error
    error = (1 - beta) * new.error + gamma(4, old.dtype) * size + 2 * bounds.underflow(old.dtype)
    return Step(beta * old.value + (1 - beta) * new.value, old.dtype, np.fmax(error, 0), new.unknown)


def _correction(beta: float, steps: Step) -> Step:
    base = steps.constant(np.full(steps.value.shape, beta))
    return 1 - base.through(lambda x: x**steps.value, bounds.function_ulps("pow", steps.dtype))


def _steps(steps: Tensors, like: Step) -> Step:
    return Step.of([x.data for x in steps], like.dtype)


def adam(
    decoupled: bool,
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors,
    steps: Tensors,
    **options: Any,
) -> Reference:
    """Whether a NaN replaces the greatest square so far differs between kernels."""
    update = _Update(params, grads, options, decays=not decoupled)
    param, grad, counts = update.param, update.grad, _steps(steps, update.param)
    if decoupled and options["weight_decay"]:  # the factor 1 − lr·decay may be formed first, and rounded
        param = param - param * (update.lr * options["weight_decay"])
        param = param.plus_error(gamma(2, param.dtype) * np.abs(param.value))
    mean = _blend(_joined(means), grad, options["beta1"])
    square = _blend(_joined(squares), grad * grad, options["beta2"])
    update.store(means, mean)
    update.store(squares, square)
    if options["amsgrad"]:
        square = square.at_least(_joined(peaks))
        update.store(
            peaks, Step(square.value, square.dtype, square.error, square.unknown | np.isnan(square.value))
        )
    rate = update.by_element(update.lr / _correction(options["beta1"], counts))
    root = update.by_element(_correction(options["beta2"], counts).sqrt())
    return update.finished(param - rate * mean / (square.sqrt() / root + options["eps"]))


oracle(*overloads(ADAM))(partial(adam, False))
oracle(*overloads(ADAMW))(partial(adam, True))


@oracle(*overloads(SGD))
def sgd(params: Tensors, grads: Tensors, buffers: Tensors, **options: Any) -> Reference:
    update = _Update(params, grads, options)
    grad, momentum, dampening = update.grad, options["momentum"], options["dampening"]
    if buffers:
        buffer = grad
        if not options["is_first_step"]:
            kept = (1 - grad.constant(dampening)) if dampening else 1
            buffer = _joined(buffers) * momentum + grad * kept
        update.store(buffers, buffer)
        grad = grad + buffer * momentum if options["nesterov"] else buffer
    return update.finished(update.param - update.lr * grad)


@oracle(*overloads(ADAGRAD))
def adagrad(params: Tensors, grads: Tensors, sums: Tensors, steps: Tensors, **options: Any) -> Reference:
    update = _Update(params, grads, options)
    total = _joined(sums) + update.grad * update.grad
    update.store(sums, total)
    rate = update.by_element(update.lr / ((_steps(steps, total) - 1) * options["lr_decay"] + 1))
    return update.finished(update.param - rate * update.grad / (total.sqrt() + options["eps"]))
