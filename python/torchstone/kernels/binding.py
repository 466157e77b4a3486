"""Matches the parameters of a user's kernel with those of an operator."""

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter, Signature
from typing import Any

import torch

from torchstone.core.errors import UsageError

EMPTY = Parameter.empty
#: What kernels call the operators' parameters.
_SYNONYMS = {
    "dim": ("axis", "dims"),
    "keepdim": ("keepdims", "keep_dim"),
    "eps": ("epsilon", "variance_epsilon"),
    "weight": ("w", "gamma", "g", "scale", "weights", "gain"),
    "bias": ("b", "beta", "shift"),
    "normalized_shape": ("shape",),
    "scale": ("sm_scale", "softmax_scale", "scaling", "qk_scale"),
    "is_causal": ("causal",),
    "attn_mask": ("mask", "attention_mask", "attn_bias", "bias"),
    "dropout_p": ("dropout",),
}
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _Unknown:
    def __repr__(self) -> str:
        return "its default"


#: The default of a keyword that only the operator's calls show. The kernel's own default then holds.
UNKNOWN = _Unknown()


def parameters_of(function: Callable[..., Any]) -> list[Parameter] | None:
    """None if it does not name them, as a function of C++ or a wrapper with `*args` does not."""
    found: Any = getattr(function, "_opoverload", function)
    if isinstance(found, torch._ops.OpOverloadPacket) and found.overloads() == ["default"]:
        found = found.default
    if isinstance(found, torch._ops.OpOverload):
        return [
            Parameter(
                x.name,
                Parameter.KEYWORD_ONLY if x.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=x.default_value if x.has_default_value() else EMPTY,
            )
            for x in found._schema.arguments
        ]
    owner: Any = getattr(found, "__self__", None)
    skipped = 0
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        found, skipped = owner.forward, int(owner.setup_context is torch.autograd.Function.setup_context)
    elif isinstance(found, torch.nn.Module):
        found = found.forward
    try:
        parameters = list(inspect.signature(found).parameters.values())[skipped:]
    except (TypeError, ValueError):
        return None
    if any(x.kind is Parameter.VAR_POSITIONAL for x in parameters):
        return None
    return [x for x in parameters if x.kind not in _VARIADIC]


class Binding:
    """By name or synonym. Parameters without a default then take what is left in order, tensors first."""

    def __init__(
        self, kernel: list[Parameter], operator: list[Parameter], tensors: Collection[str], name: str
    ) -> None:
        self._kernel, self._signature = kernel, Signature(operator)
        self.defaults = {x.name: x.default for x in operator}
        #: The kernel's parameter for each of the operator's that it has.
        self.taken: dict[str, Parameter] = {}
        # An oracle's single letters are no names that PyTorch has.
        names = [key for key in self.defaults if len(key) > 1]
        for key, spellings in [*((x, (x,)) for x in names), *((x, _SYNONYMS.get(x, ())) for x in names)]:
            matches = [x for x in self._free() if x.name.lower() in spellings]
            if matches and key not in self.taken:
                self.taken[key] = matches[0]
        left = sorted(self.lacking, key=lambda key: key not in tensors)
        for parameter in (x for x in self._free() if x.default is EMPTY):
            if not left:
                raise UsageError(
                    f"{name} has no argument for the kernel's parameter {parameter.name!r}; "
                    "give it a default, or check a wrapper"
                )
            self.taken[left.pop(0)] = parameter

    def _free(self) -> list[Parameter]:
        used = {x.name for x in self.taken.values()}
        return [x for x in self._kernel if x.name not in used]

    @property
    def lacking(self) -> list[str]:
        """The operator's parameters that the kernel does not have."""
        return [key for key in self.defaults if key not in self.taken]

    def named(self, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call of the operator. A TypeError means that it is of another overload."""
        return dict(self._signature.bind(*args, **kwargs).arguments)

    def for_kernel(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The operator's defaults are spelled out, since the kernel's may be others."""
        named = self.defaults | self.named(args, kwargs)
        given = {key: x for key, x in named.items() if x is not EMPTY and x is not UNKNOWN}
        values = {x.name: given[key] for key, x in self.taken.items() if key in given}
        positional = [x for x in self._kernel if x.kind is not Parameter.KEYWORD_ONLY]
        while positional and positional[-1].name not in values:
            positional.pop()
        return [values.pop(x.name, x.default) for x in positional], values
