"""Whether PyTorch's formula for a derivative has a matrix product, to which a declared TF32 applies."""

import re
from contextlib import suppress
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from torchstone.catalogue.calls import Call
from torchstone.operators.gradients.double_precision import wide_values

_PRODUCT = re.compile(r"(add|badd)?b?(mm|mv)$|.*(conv(olution|_|\dd)|attention|_trilinear)")


class _Watch(TorchDispatchMode):
    saw_product = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_product |= bool(_PRODUCT.match(func.overloadpacket.__name__))
        return func(*args, **(kwargs or {}))


def has_matrix_product(derived: Call) -> bool:
    watch = _Watch()  # type: ignore[no-untyped-call]
    with suppress(Exception), watch:  # a kernel may refuse to run under a mode; those before it still count
        wide_values(derived)
    return watch.saw_product
