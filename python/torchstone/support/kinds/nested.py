"""Builds a nested tensor from its components, and reads one by its components."""

from collections.abc import Sequence

import torch

from torchstone.accuracy.compare import check_true
from torchstone.accuracy.expected import Expected
from torchstone.core.dtypes import Data
from torchstone.judge.tensors import check_tensor
from torchstone.support.cases import Checks, DeviceCase

LAYOUTS = {"jagged": torch.jagged, "strided": torch.strided}


class NestedCase(DeviceCase):
    def build(self, parts: Sequence[Data], *, requires_grad: bool = False) -> torch.Tensor:
        tensors, layout, device = list(map(self.tensor, parts)), LAYOUTS[self.subject], self.device.torch
        return torch.nested.nested_tensor(tensors, layout=layout, device=device, requires_grad=requires_grad)

    def check_components(self, x: torch.Tensor, expected: Sequence[Expected]) -> Checks:
        found, count = x.detach().unbind(), len(expected)
        yield check_true(f"it is nested, with {count} components", x.is_nested and len(found) == count)
        for n, (part, wanted) in enumerate(zip(found, expected, strict=False)):
            yield from check_tensor(self.device, f"component {n}", part, wanted)
