"""Small whole models compute and learn as they do on the CPU in float64.

Where one does not, the failure names the first operator that differs.
"""

from functools import partial

import torch

from torchstone.judge import Capability, dtypes, each
from torchstone.support.training.comparison import Float64Reference
from torchstone.support.training.dropout import expect_dropout
from torchstone.support.training.dropout_scenarios import model_scenarios
from torchstone.support.training.workloads import WORKLOADS, decode

DTYPES = [torch.float32, *dtypes.HALVES]
USING = [torch.int64]
MODELS = [Capability.WORKLOADS, Capability.MODULES]


def in_each_format(expect, subject, dtype, program, smooth=False):
    reference = Float64Reference(expect, program, USING, dtype=dtype, smooth=smooth)
    reference.subcase("contiguous")
    if subject == "cnn":
        reference.subcase(
            "channels-last", partial(program, channels_last=True), needs=[Capability.MEMORY_FORMAT]
        )


@each(lambda: WORKLOADS, DTYPES, needs=MODELS)
def test_inference(subject, dtype, expect):
    """A model's outputs are those of the CPU in float64."""
    in_each_format(expect, subject, dtype, WORKLOADS[subject].infer, smooth=dtype in dtypes.HALVES)


@each(
    lambda: WORKLOADS, DTYPES, needs=[*MODELS, Capability.BACKWARD, Capability.OPTIMIZERS, Capability.INPLACE]
)
def test_training(subject, dtype, expect):
    """Each step's output, loss, gradients, weights and buffers are those of the CPU in float64.

    So is the trained model's output.
    """
    workload = WORKLOADS[subject].in_16_bits() if dtype in dtypes.HALVES else WORKLOADS[subject]
    in_each_format(expect, subject, dtype, workload.train)


@each(lambda: ["transformer"], DTYPES, needs=MODELS)
def test_kv_cache(dtype, expect):
    """Decoding piece by piece gives the scores of the whole sequence, however the cache is kept."""
    reference = Float64Reference(expect, decode, [*USING, torch.bool], dtype=dtype)
    reference.subcase("whole")
    ways = {"cat": [], "slice": [Capability.INPLACE, Capability.VIEWS], "index_copy": [Capability.INPLACE]}
    for way, needs in ways.items():
        for name, pieces in {"tokens": [1] * 11, "prompt": [7, 1, 1, 1, 1], "chunks": [4, 3, 4]}.items():
            reference.subcase(f"{way}/{name}", partial(decode, pieces=pieces, way=way), needs=needs)


@each(lambda: WORKLOADS, DTYPES, needs=MODELS)
def test_dropout(subject, dtype, expect):
    """With dropout, a model's masks are fair, and its output and gradients are right for those masks."""
    for scenario in model_scenarios(subject):
        expect_dropout(expect, scenario, dtype)
