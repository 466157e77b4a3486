"""One call of a kernel, as a fault sees it."""

from functools import cache, partial

import numpy as np
import torch

from torchstone.core.arrays import leaves, map_leaves

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def overload_named(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def is_composite(name):
    """Whether PyTorch builds the operator from others before autograd, so that no backend need have it."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CompositeImplicitAutograd")


def tensors_in(tree):
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


class Signature:
    def __init__(self, name):
        self.name, self.op = name, overload_named(name)
        self.arguments = self.op._schema.arguments
        self.names = [argument.name for argument in self.arguments]
        self.defaults = {a.name: a.default_value for a in self.arguments if a.has_default_value()}
        self.keyword_only = {a.name for a in self.arguments if a.kwarg_only}
        self.written = [a.name for a in self.arguments if a.alias_info and a.alias_info.is_write]
        self.read = [a.name for a in self.arguments if not a.is_out]
        # Not `decompose`, which prefers the compiler's decompositions to those that eager mode runs.
        self.function = partial(self.op._op_dk, _COMPOSITE) if is_composite(name) else self.op
        takes_numbers = torch._C._should_allow_numbers_as_tensors(name.partition(".")[0])
        #: A Python scalar in one of these places reaches a kernel as a number, but cannot be passed on so.
        self.tensors = [] if takes_numbers else [a.name for a in self.arguments if str(a.type) == "Tensor"]

    def call(self, function, given):
        args = [given[name] for name in self.names if name not in self.keyword_only]
        return function(*args, **{name: given[name] for name in self.keyword_only})


signature_of = cache(Signature)


class Kernel:
    """The arguments are attributes, by their names in the schema. Tensors alias the device's memory."""

    def __init__(self, name, args, kwargs):
        self.signature = signature = signature_of(name)
        self.given = signature.defaults | dict(zip(signature.names, args, strict=False)) | kwargs
        #: The tensors that it reads, those in lists included.
        self.inputs = tensors_in([self.given[name] for name in signature.read])
        #: The tensors that it writes: `out`, or `self` if it works in place.
        self.written = tensors_in([self.given[name] for name in signature.written])
        for name in signature.tensors:
            if isinstance(number := self.given[name], bool | int | float | complex):
                dtype = (
                    torch.result_type(self.inputs[0], number) if self.inputs else torch.tensor(number).dtype
                )
                self.given[name] = torch.from_numpy(np.array(number)).to(dtype)
        self.results = []

    def __getattr__(self, name):
        try:
            return self.given[name]
        except KeyError:
            raise AttributeError(name) from None

    @property
    def first(self):
        return self.inputs[0]

    @property
    def type(self):
        """The dtype that a backend would choose the kernel by."""
        inexact = [x for x in self.inputs if x.is_floating_point() or x.is_complex()]
        candidates = inexact or self.inputs or self.written
        asked = self.given.get("dtype")
        return (
            candidates[0].dtype if candidates else asked if isinstance(asked, torch.dtype) else torch.float32
        )

    def is_written(self, tensor):
        return any(tensor is target for target in self.written)

    def compute(self, swapped=(), /, **changes):
        """What the true kernel returns with these pairs of tensors swapped, and these arguments changed."""
        given = self.given | changes
        if swapped:
            others = {id(old): new for old, new in swapped}
            given = map_leaves(lambda x: others.get(id(x), x), given)
        return self.signature.call(self.signature.function, given)

    def run(self, swapped=(), /, **changes):
        """`compute`, with whatever it wrote in the tensors that the caller gave."""
        result = self.compute(swapped, **changes)
        back = {id(new): old for old, new in swapped if self.is_written(old)}
        for old, new in swapped:
            if self.is_written(old):
                old.copy_(new)
        self.results.append(map_leaves(lambda x: back.get(id(x), x), result) if back else result)
        return self.results[-1]

    def outputs(self, result):
        """The tensors that hold what a run computed."""
        return tensors_in(result) or self.written
