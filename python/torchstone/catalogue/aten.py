"""ATen overloads that OpInfo lacks: backward kernels, fused kernels, and arguments that only schemas have."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from torchstone.catalogue.calls import Form
from torchstone.catalogue.family import Family
from torchstone.catalogue.limitations import Limitation

if TYPE_CHECKING:
    from torchstone.catalogue.operator import Operator

PREFIX = "aten."


def overload_named(name: str) -> Any:
    """`mm.dtype`, or `mm` for the default overload. None if this torch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def has_own_kernel(overload: Any, device_type: str) -> bool:
    """Whether the backend has registered one. A fallback, or PyTorch's composite, is not its own."""
    dispatcher: Any = torch._C
    key = dispatcher._dispatch_key_for_device(device_type)
    return bool(dispatcher._dispatch_has_kernel_for_dispatch_key(overload.name(), key))


@dataclass(frozen=True)
class Aten:
    """An overload as an operator, named `aten.NAME`. It has what `Operator` reads of an OpInfo."""

    #: `gelu_backward`, or with an overload's name, `mm.dtype`.
    overload: str
    #: Those of the CPU, and of every device but CUDA.
    dtypes: Collection[torch.dtype]
    _: KW_ONLY
    #: The public operators that it serves. Naming one of those selects this one too.
    of: tuple[str, ...] = ()
    #: The overloads that are its other forms, such as `gelu_backward.grad_input` and `gelu_`.
    out: str | None = None
    inplace: str | None = None
    on_cpu: bool = True
    #: CUDA's dtypes, where they differ.
    cuda: Collection[torch.dtype] | None = None
    #: The major compute capabilities on which CUDA's kernel runs, if not on all.
    cuda_majors: Collection[int] | None = None
    #: Real models call it, so it gets triples of levels, and large calls.
    in_models: bool = False
    #: It has a derivative formula, and the CPU can run it in float64, as the gradients' reference does.
    supports_autograd: bool = False

    variant_test_name: ClassVar = ""
    aliases: ClassVar = ()
    method_variant: ClassVar = None
    sample_inputs_func: ClassVar = None
    reference_inputs_func: ClassVar = None
    error_inputs_func: ClassVar = None
    has_nondeterministic_output: ClassVar = False
    supports_gradgrad: ClassVar = False
    supports_forward_ad: ClassVar = False
    supports_fwgrad_bwgrad: ClassVar = False

    @property
    def name(self) -> str:
        return PREFIX + self.overload

    @cached_property
    def overloads(self) -> dict[Form, Any]:
        """Of each form that this torch has."""
        names = {Form.FUNCTION: self.overload, Form.OUT: self.out, Form.INPLACE: self.inplace}
        return {form: found for form, name in names.items() if name and (found := overload_named(name))}

    @cached_property
    def op(self) -> Callable[..., Any]:
        function: Callable[..., Any] = self.overloads[Form.FUNCTION]
        return _taking_out(function, self.overloads[Form.OUT]) if self.supports_out else function

    @property
    def supports_out(self) -> bool:
        return Form.OUT in self.overloads

    @property
    def inplace_variant(self) -> Callable[..., Any] | None:
        return self.overloads.get(Form.INPLACE)

    @property
    def dtypesIf(self) -> dict[str, Collection[torch.dtype]]:
        return {} if self.cuda is None else {"cuda": self.cuda}

    def supported_dtypes(self, device_type: str) -> Collection[torch.dtype]:
        return self.dtypesIf.get(device_type, self.dtypes)

    supported_backward_dtypes = supported_dtypes

    @property
    def backward_dtypes(self) -> Collection[torch.dtype]:
        return self.dtypes

    def is_missing(self, error: BaseException, form: Form, device_type: str) -> bool:
        """Whether the error only says that the backend has no such kernel, which none need have.

        If a public operator ends in it on this device, that operator's own cases fail.
        """
        overload = self.overloads.get(form, self.overloads[Form.FUNCTION])
        is_optional = device_type != "cpu" and not has_own_kernel(overload, device_type)
        return is_optional and isinstance(error, NotImplementedError)

    def has_stand_in(self, device_type: str) -> bool:
        """Whether PyTorch composes it of other operators here, unlike on the CPU, and rounds after each."""
        dispatcher: Any = torch._C
        overload = self.overloads[Form.FUNCTION]
        has_composite = dispatcher._dispatch_has_kernel_for_dispatch_key(
            overload.name(), "CompositeImplicitAutograd"
        )
        return has_composite and has_own_kernel(overload, "cpu") and not has_own_kernel(overload, device_type)

    def hardware_reason(self, device: torch.device) -> str | None:
        """Why the kernel, though it is registered, cannot run on this GPU."""
        if device.type != "cuda" or self.cuda_majors is None:
            return None
        if torch.version.hip:
            return "which AMD GPUs can run this kernel is not known here"
        major = torch.cuda.get_device_capability(device)[0]
        return None if major in self.cuda_majors else f"the kernel is not for compute capability {major}"


def _taking_out(function: Any, into: Any) -> Callable[..., Any]:
    """Schemas give their outputs many names: `grad_input`, `output`, `indices`."""
    names = [argument.name for argument in into._schema.arguments if argument.is_out]

    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is None:
            return function(*args, **kwargs)
        return into(*args, **kwargs, **dict(zip(names, out if len(names) > 1 else [out], strict=True)))

    return call


OVERLOADS: dict[str, Aten] = {}


def installed() -> Iterator[Aten]:
    return (info for info in OVERLOADS.values() if Form.FUNCTION in info.overloads)


class AtenFamily(Family):
    """Such an operator needs `typical` calls and a space. A subclass may supply any other axis too."""

    def limitations(self, op: "Operator") -> Iterable[Limitation]:
        reasons = {
            "its space has sizes and special values": ("values", "sizes"),
            "a kernel may leave its checks to the public operator": ("errors",),
            "its space and the public operator have large calls": ("batched",),
        }
        for reason, axes in reasons.items():
            if missing := tuple(x for x in axes if not hasattr(self, x) and not op.extra_generators(x)):  # type: ignore[arg-type]
                yield Limitation(missing, reason)

    def declare(self, *infos: Aten) -> None:
        self.register(*(info.name for info in infos))
        OVERLOADS.update({info.name: info for info in infos})
