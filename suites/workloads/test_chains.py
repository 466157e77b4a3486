"""An operator sees what the one before it gave, though nothing has read that result yet.

A lazy device fuses the two, and may round the intermediate result in one place and not in another.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import Capability, Draw, OracleKind, check_true, dtypes, each, read

SHAPE = (3, 5, 37)
SCORES = {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "sigmoid": torch.sigmoid,
    "scaled": lambda x: x / 0.7,
    "product": lambda x: x @ x.transpose(1, 2),
    "layer_norm": lambda x: F.layer_norm(x, SHAPE[-1:]),
}
#: Each gives the place of a row's greatest score.
CHOICES = {
    "argmax": lambda y: y.argmax(-1, keepdim=True),
    "max": lambda y: y.max(-1, keepdim=True).indices,
    "topk": lambda y: y.topk(2).indices.narrow(-1, 0, 1),
    "sort": lambda y: y.sort(descending=True).indices.narrow(-1, 0, 1),
}


def chooses_the_greatest(device, x, score, choose):
    scores = score(device.upload(x))
    places, values = read(choose(scores)).data, read(scores).data
    is_inside = (places >= 0) & (places < values.shape[-1])
    yield check_true("every index is inside its row", is_inside)
    if is_inside.all():
        # Scores that are computed twice, or chosen from before they are rounded, differ by some roundings.
        slack = 8 * torch.finfo(x.dtype).eps * np.abs(values).max(-1, keepdims=True)
        chosen = np.take_along_axis(values, places, -1)
        yield check_true("it is that of a greatest score", chosen >= values.max(-1, keepdims=True) - slack)


@each(lambda: CHOICES, [torch.float32, *dtypes.HALVES], needs=[Capability.WORKLOADS, Capability.VIEWS])
def test_chains(subject, dtype, device, expect):
    """As in greedy decoding and in routing, an index is chosen from scores that were just computed."""
    x = Draw("chains").ordinary(SHAPE, dtype)
    for name, score in SCORES.items():
        check = partial(chooses_the_greatest, device, x, score, CHOICES[subject])
        expect.that(name, check, OracleKind.RELATION, using=[torch.int64])
