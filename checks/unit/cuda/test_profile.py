"""No GPU holds the shipped CUDA profile to account, so its names are checked here."""

import pytest
import torch

from torchstone.core import ids
from torchstone.operators.families import catalogue
from torchstone.profile import reader
from torchstone.runner import plan

PROFILE = reader.shipped("cuda")


@pytest.fixture(scope="module")
def cases():
    return {case.id for case in plan.all_cases("cuda")}


def test_every_waiver_matches_a_case(cases):
    patterns = {
        pattern.case for waiver in PROFILE.waivers for text in waiver.ids for pattern in ids.parse(text)
    }
    assert patterns
    assert [x for x in patterns - cases if not any(ids.glob_matches(x, case) for case in cases)] == []


def test_it_claims_everything_and_says_that_no_waiver_is_confirmed():
    assert (PROFILE.capabilities, PROFILE.fatal_index_checks) == ({}, True)
    assert all(waiver.unconfirmed for waiver in PROFILE.waivers)


def test_gradients_follow_the_backward_dtypes_of_cuda(cases):
    name = "nn.functional.embedding_bag"
    assert torch.bfloat16 in catalogue()[name].backward_dtypes("cpu")
    assert {f"ops/{name}/bfloat16/typical", f"gradients/{name}/float16/backward"} <= cases
    assert f"gradients/{name}/bfloat16/backward" not in cases
