"""Small whole models compute and learn as they do on the CPU in float64.

Where one does not, the failure names the first operator that differs.
"""

from functools import partial

import torch

from torchstone.judge import Capability, each
from torchstone.support.training.comparison import Judge
from torchstone.support.training.workloads import WORKLOADS, decode

USING = [torch.int64]


def in_each_format(expect, subject, program):
    judge = Judge(expect, program, USING)
    judge.subcase("contiguous")
    if subject == "cnn":
        judge.subcase("channels-last", partial(program, channels_last=True), needs=[Capability.MEMORY_FORMAT])


@each(lambda: WORKLOADS, needs=[Capability.WORKLOADS])
def test_inference(subject, expect):
    in_each_format(expect, subject, WORKLOADS[subject].infer)


@each(lambda: WORKLOADS, needs=[Capability.WORKLOADS, Capability.BACKWARD, Capability.OPTIMIZERS])
def test_training(subject, expect):
    """Each step's output, loss, gradients, weights and buffers, and then the trained model's output."""
    in_each_format(expect, subject, WORKLOADS[subject].train)


@each(lambda: ["transformer"], needs=[Capability.WORKLOADS])
def test_kv_cache(expect):
    """Decoding piece by piece gives the scores of the whole sequence, however the cache is kept."""
    judge = Judge(expect, decode, [*USING, torch.bool])
    judge.subcase("whole")
    for way in ("cat", "slice", "index_copy"):
        for name, pieces in {"tokens": [1] * 11, "prompt": [7, 1, 1, 1, 1], "chunks": [4, 3, 4]}.items():
            judge.subcase(f"{way}/{name}", partial(decode, pieces=pieces, way=way))
