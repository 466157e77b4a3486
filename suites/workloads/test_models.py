"""Small whole models compute and learn as they do on the CPU in float64.

Where one does not, the failure names the first operator that differs.
"""

from functools import partial

import torch

from torchstone.judge import Capability, each
from torchstone.support.training.comparison import Float64Reference
from torchstone.support.training.workloads import WORKLOADS, decode

USING = [torch.int64]
MODELS = [Capability.WORKLOADS, Capability.MODULES]


def in_each_format(expect, subject, program):
    reference = Float64Reference(expect, program, USING)
    reference.subcase("contiguous")
    if subject == "cnn":
        reference.subcase(
            "channels-last", partial(program, channels_last=True), needs=[Capability.MEMORY_FORMAT]
        )


@each(lambda: WORKLOADS, needs=MODELS)
def test_inference(subject, expect):
    """A model's outputs are those of the CPU in float64."""
    in_each_format(expect, subject, WORKLOADS[subject].infer)


@each(lambda: WORKLOADS, needs=[*MODELS, Capability.BACKWARD, Capability.OPTIMIZERS, Capability.INPLACE])
def test_training(subject, expect):
    """Each step's output, loss, gradients, weights and buffers are those of the CPU in float64.

    So is the trained model's output.
    """
    in_each_format(expect, subject, WORKLOADS[subject].train)


@each(lambda: ["transformer"], needs=MODELS)
def test_kv_cache(expect):
    """Decoding piece by piece gives the scores of the whole sequence, however the cache is kept."""
    reference = Float64Reference(expect, decode, [*USING, torch.bool])
    reference.subcase("whole")
    ways = {"cat": [], "slice": [Capability.INPLACE, Capability.VIEWS], "index_copy": [Capability.INPLACE]}
    for way, needs in ways.items():
        for name, pieces in {"tokens": [1] * 11, "prompt": [7, 1, 1, 1, 1], "chunks": [4, 3, 4]}.items():
            reference.subcase(f"{way}/{name}", partial(decode, pieces=pieces, way=way), needs=needs)
