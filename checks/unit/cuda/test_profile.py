"""No GPU holds the shipped CUDA profile to account, so its names are checked here."""

import pytest
import torch

from torchstone.core import ids
from torchstone.core.results import Selection
from torchstone.device.cuda import kernel_cache
from torchstone.operators.families import catalogue
from torchstone.profile import reader
from torchstone.profile.waivers import Waivers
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


def test_it_claims_everything_and_is_strict_on_no_gpu():
    assert (PROFILE.capabilities, PROFILE.fatal_index_checks) == ({}, True)
    assert not Waivers(PROFILE, {"torch": "2.11.0+cu130", "capability": "9.0"}).strict


def test_the_cases_that_fault_a_gpu_run_alone():
    selection = Selection(ops=("index_add", "nn.functional.scaled_dot_product_attention"))
    alone = {case.id for case in plan.select("cuda", selection, PROFILE) if case.alone}
    assert "ops/index_add/float32/bounds" in alone
    assert "ops/nn.functional.scaled_dot_product_attention/float32/layouts" in alone
    assert "ops/index_add/float32/layouts" not in alone


def test_a_new_home_gets_a_directory_for_compiled_kernels(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    kernel_cache.share()
    assert (tmp_path / ".cache/torch/kernels").is_dir()


def test_gradients_follow_the_backward_dtypes_of_cuda(cases):
    name = "nn.functional.embedding_bag"
    assert torch.bfloat16 in catalogue()[name].backward_dtypes("cpu")
    assert {f"ops/{name}/bfloat16/typical", f"gradients/{name}/float16/backward"} <= cases
    assert f"gradients/{name}/bfloat16/backward" not in cases
