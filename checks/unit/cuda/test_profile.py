"""No check has a GPU to hold the shipped CUDA profile to account, so its names are checked here."""

from collections import defaultdict

import pytest
import torch

from torchstone.core import globs, ids
from torchstone.core.results import Failure, Selection
from torchstone.core.vocabulary import Symptom
from torchstone.operators.families import catalogue
from torchstone.profile import reader
from torchstone.profile.waivers import Waivers
from torchstone.runner import plan

PROFILE = reader.shipped("cuda")


@pytest.fixture(scope="module")
def cases():
    return {case.id for case in plan.all_cases("cuda")}


def test_every_waiver_matches_a_case(cases):
    """Which dtypes an operator has depends on the GPU, and a user's recording may have any call."""
    texts = [text for waiver in PROFILE.waivers for text in waiver.ids if not text.startswith("models/")]
    assert texts
    for text in texts:
        by_axis = defaultdict(set)
        for pattern in ids.parse(text):
            parts = pattern.case.split("/")
            by_axis[(*parts[:2], parts[-1])].add(pattern.case)
        for alike in by_axis.values():
            assert alike & cases or len(list(globs.unmatched(alike, cases))) < len(alike), text


def test_it_claims_everything_and_is_strict_on_no_gpu():
    assert (PROFILE.capabilities, PROFILE.fatal_index_checks) == ({}, True)
    assert not Waivers(PROFILE, {"torch": "2.11.0+cu130", "capability": "9.0"}).strict


def test_the_cases_that_fault_a_gpu_or_wait_for_it_often_run_alone():
    selection = Selection(ops=("index_add", "linalg.eig", "nn.functional.scaled_dot_product_attention"))
    alone = {case.id for case in plan.select("cuda", selection, PROFILE) if case.alone}
    assert "ops/index_add/float32/bounds" in alone
    assert "ops/nn.functional.scaled_dot_product_attention/float32/layouts" in alone
    assert "ops/linalg.eig/float32/sizes" in alone
    assert alone.isdisjoint({"ops/index_add/float32/layouts", "ops/linalg.eig/float32/layouts"})


@pytest.mark.parametrize(
    ("capability", "is_waived"), [("8.6", True), ("8.9", False), ("9.0", False), ("12.0", False)]
)
def test_only_gpus_without_8_bit_products_may_refuse_them(capability, is_waived):
    waivers = Waivers(PROFILE, {"torch": "2.14.1", "capability": capability})
    refusal = Failure("plain", Symptom.RAISED, "")
    assert waivers.expects("ops/torch._scaled_mm/float8_e4m3fn/typical", refusal) == is_waived


def test_gradients_follow_the_backward_dtypes_of_cuda(cases):
    name = "nn.functional.embedding_bag"
    assert torch.bfloat16 in catalogue()[name].backward_dtypes("cpu")
    assert {f"ops/{name}/bfloat16/typical", f"gradients/{name}/float16/backward"} <= cases
    assert f"gradients/{name}/bfloat16/backward" not in cases
