"""The configurations of PyTorch's optimizer database, as programs that take several steps."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import leaves
from torchstone.support.training.programs import Results, TensorOptions, on_host, uniform

#: RAdam changes its rule at the sixth.
_STEPS = 8
#: The shape of each parameter, its size, and the exponent of its gradients. At -24 `eps` matters.
_USUAL = (((67,), 2**-4, 0), ((19, 5), 1, 2), ((3, 4, 2, 5), 2**-4, -24), ((), 1, 2))
_MATRICES = (((7, 33), 2**-4, 0), ((19, 5), 1, 2))
#: LBFGS divides its first step by the sum of all gradients, and a short step measures curvature badly.
_QUADRATIC = (((17,), 2**-4, 1), ((3, 2), 2**-4, 1))
#: More tensors, and a longer one, than one launch of a multi-tensor kernel takes.
_MANY = (*[((3,), 2**-4, 0)] * 112, ((2**16 + 67,), 2**-4, 0))

_SETTINGS: dict[str, dict[str, Any]] = {
    # By default the first depends on the dtype, and the reference would follow another rule.
    "Adafactor": {"eps": (2.0**-23, 1e-3)},
    # Once it has converged, rounding decides every branch.
    "LBFGS": {"max_iter": 5, "max_eval": 25},
}


@cache
def database() -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_optimizers import optim_db

    return {info.name: info for info in optim_db}


@dataclass(frozen=True)
class Sample:
    label: str
    cls: Any
    kwargs: dict[str, Any]
    parameters: list[Tensor]
    #: For each step, the gradient of each parameter, or None.
    gradients: list[list[Tensor | None]]
    impls: dict[str, dict[str, bool]]
    sparse: bool = False

    @property
    def dtypes(self) -> list[torch.dtype]:
        computed = [torch.bfloat16] if self.cls.__name__ == "Muon" else []
        return [*computed, torch.int64] if self.sparse else computed

    @property
    def may_use_tf32(self) -> bool:
        return self.cls.__name__ in ("Adafactor", "Muon")

    def run(self, options: TensorOptions, impl: str = "single") -> Results:
        parameters = [self._placed(x, options).requires_grad_() for x in self.parameters]
        optimizer = self.cls(parameters, **copy.deepcopy(self.kwargs), **self.impls[impl])
        for gradients in self.gradients:
            given = [None if x is None else self._placed(x, options) for x in gradients]
            if self.cls is torch.optim.LBFGS:
                optimizer.step(partial(_quadratic, parameters, given))
            else:
                for parameter, gradient in zip(parameters, given, strict=True):
                    parameter.grad = gradient
                optimizer.step()
            options.barrier()
        results = Results()
        for index, parameter in enumerate(parameters):
            results.record(f"parameter {index}", parameter)
            for key, state in optimizer.state[parameter].items():
                for position, value in enumerate(leaves(state)):
                    name = f"{key}[{position}]" if isinstance(state, list) else key
                    if value is not None:
                        results.record(f"the {name} of parameter {index}", _as_tensor(value, options))
        return results

    def _placed(self, x: Tensor, options: TensorOptions) -> Tensor:
        """Dense, as fused kernels ask, but in the orders that transposing and channels-last leave."""
        x = options.tensor(x)
        if self.sparse or self.cls is torch.optim.LBFGS:  # which flattens by viewing
            return x
        if x.ndim == 4:
            return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        return x.t().contiguous().t() if x.ndim == 2 else x


def _as_tensor(value: Any, options: TensorOptions) -> Tensor:
    """LBFGS holds some of its state now as a number, now as a tensor."""
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=options.dtype)


@torch.no_grad()
def _quadratic(parameters: list[Tensor], roots: list[Any]) -> Tensor:
    """A closure: a quadratic whose curvature differs along each axis."""
    terms = []
    for parameter, root in zip(parameters, roots, strict=True):
        parameter.grad = root * root * parameter
        terms.append((parameter.grad * parameter).sum() / 2)
    return torch.stack(terms).sum()


def implementations(name: str, device_type: str) -> dict[str, dict[str, bool]]:
    """The keywords that choose each."""
    info = database()[name]
    offered = [impl for impl in ("foreach", "fused") if impl in info.supported_impls]
    plain = dict.fromkeys(offered, False)
    # The database knows PyTorch's own devices. Any other is asked for what the CPU has.
    known = device_type if device_type in ("cuda", "mps", "xpu") else "cpu"
    fused = known in getattr(info, "supports_fused_on", ())
    return {"single": plain} | {impl: plain | {impl: True} for impl in offered if impl != "fused" or fused}


def _dense(draw: Draw, table: Any, steps: int) -> tuple[list[Tensor], list[list[Tensor | None]]]:
    def gradient(shape: tuple[int, ...], exponent: int) -> Tensor:
        return on_host(draw.magnitudes(shape, torch.float32, exponent - 2, exponent))

    gradients: list[list[Tensor | None]]
    gradients = [[gradient(shape, exponent) for shape, _, exponent in table] for _ in range(steps)]
    if steps > 2:  # from here on, the parameters have taken different numbers of steps
        gradients[2][0] = None
    return [uniform(draw, shape, size) for shape, size, _ in table], gradients


def _sparse(draw: Draw) -> tuple[list[Tensor], list[list[Tensor | None]]]:
    """As an embedding gives them: some rows, some of them twice."""

    def gradient() -> Tensor:
        values = on_host(draw.magnitudes((6, 5), torch.float32, -2, 0))
        return torch.sparse_coo_tensor(on_host(draw.indices((1, 6), 11)), values, (11, 5))

    return [uniform(draw, (11, 5), 2**-4)], [[gradient()] for _ in range(_STEPS)]


def samples(name: str, device_type: str) -> Iterator[Sample]:
    """The configurations are the CPU's, so that every device has the same."""
    info = database()[name]
    cls, impls = info.optim_cls, implementations(name, device_type)
    only_sparse = getattr(info, "only_supports_sparse_grads", False)
    table = {"Muon": _MATRICES, "LBFGS": _QUADRATIC}.get(name, _USUAL)
    configurations = [given.kwargs | _SETTINGS.get(name, {}) for given in info.optim_inputs_func("cpu")]
    for index, kwargs in enumerate(configurations):
        draw = Draw(f"optimizers/{name}/{index}")
        if not only_sparse:
            yield Sample(
                f"#{index}", cls, kwargs, *_dense(draw, table, 1 if name == "LBFGS" else _STEPS), impls
            )
        if only_sparse or (getattr(info, "supports_sparse", False) and not kwargs.get("weight_decay")):
            unfused = {impl: keywords for impl, keywords in impls.items() if impl != "fused"}
            yield Sample(f"#{index}-sparse", cls, kwargs, *_sparse(draw), unfused, sparse=True)
    if "fused" in info.supported_impls:
        yield Sample("many", cls, configurations[-1], *_dense(Draw(f"optimizers/{name}"), _MANY, 2), impls)
