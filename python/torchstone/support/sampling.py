"""For the suite `random`: its operators' calls and oracles, and repeated draws on the device."""

from typing import Any

import numpy as np
import torch

from torchstone.accuracy.statistics import Ranks
from torchstone.catalogue.calls import Call
from torchstone.core import ids
from torchstone.core.arrays import bits_of, read
from torchstone.core.dtypes import Data
from torchstone.device.device import Device
from torchstone.operators.random.dropout_oracles import gradient_of
from torchstone.operators.random.law import law_of
from torchstone.operators.random.other_samplers import SAMPLERS
from torchstone.operators.random.random_calls import MASKED, parameter_sets, takes_generator
from torchstone.operators.random.rare_values import RARE

__all__ = ["MASKED", "RARE", "SAMPLERS", "RandomCall", "gradient_of", "parameter_sets", "takes_generator"]


class RandomCall:
    """One call, to be made again and again."""

    def __init__(self, device: Device, call: Call) -> None:
        self._device, self._call = device, call
        self.law = law_of(call)
        self._run = device.prepare(call)
        self._rng = np.random.Generator(np.random.PCG64(ids.seed("ranks", call.label)))

    def _execute(self, **keywords: Any) -> torch.Tensor:
        self._run.call = self._call.variant("", kwargs=self._call.kwargs | keywords)
        return self._device.execute(self._run)

    def raw(self, **keywords: Any) -> Data:
        """The next result, as the device stores it."""
        return bits_of(self._execute(**keywords))

    def bits(self, **keywords: Any) -> bytes:
        """The next result, to compare with another."""
        return self.raw(**keywords).tobytes()

    def ranks(self) -> Ranks:
        """The ranks of the next result."""
        with np.errstate(all="ignore"):
            return self.law.ranks(read(self._execute()).data, self._rng)

    def with_gradient(self, incoming: torch.Tensor) -> tuple[Data, torch.Tensor]:
        """The next result, and the gradient of the first operand."""
        operand = self._run.operands[self._call.args[0]].tensor.requires_grad_()
        result = self._execute()
        return read(result).data, torch.autograd.grad(result, operand, incoming)[0]
