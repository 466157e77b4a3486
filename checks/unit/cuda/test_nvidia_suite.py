"""The bodies of the suite `nvidia`, on the CPU. Only what cannot run there has a stand-in."""

import inspect
from contextlib import nullcontext

import pytest
import torch
from torch.nn.attention import SDPBackend

from torchstone.core import dtypes
from torchstone.device.device import Device
from torchstone.judge.expect import Expect
from torchstone.judge.findings import Job
from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.runner import plan
from torchstone.support import nvidia

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # as in a worker

ATTENTION = "nn.functional.scaled_dot_product_attention"


def run(axis, name=None, dtype="float32", only=None):
    job, device = Job(f"nvidia/{axis}", "nvidia", axis, name, dtype, only), Device("cpu")
    expect = Expect(job, device, Claims(Profile(format=1)), lambda subcase: None)
    given = {"op": catalogue().get(name), "dtype": dtypes.parse(dtype), "device": device, "expect": expect}
    function = plan.tests()["nvidia", axis].function
    function(**{key: given[key] for key in inspect.signature(function).parameters})
    return expect.findings


def failed(findings):
    assert findings.checks
    return {failure.subcase for failure in findings.failures}


def captured(step, device):
    result = step()
    return result, lambda: result.copy_(step())


def interpreted(source, **scalars):
    if "undeclared" in source:
        return lambda x: 1 / 0
    return lambda x, y, alpha=scalars["alpha"]: x * y + alpha * x


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    catalogue()  # it thaws the flags that importing PyTorch's tests freezes
    monkeypatch.setattr(nvidia, "blas", lambda library: nullcontext())
    monkeypatch.setattr(nvidia, "capture", captured)
    monkeypatch.setattr(nvidia, "jit_kernel", interpreted)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # as the gate leaves it


def test_only_cuda_has_these_cases():
    cases = {name: [x for x in plan.all_cases(name) if x.test.suite == "nvidia"] for name in ("cpu", "cuda")}
    assert cases["cpu"] == []
    assert {case.test.axis for case in cases["cuda"]} == {a for suite, a in plan.tests() if suite == "nvidia"}


@pytest.mark.parametrize(
    ("axis", "name", "dtype"),
    [
        ("cublas", "addmm", "float32"),
        ("cublaslt", "nn.functional.linear", "bfloat16"),
        ("cudnn", "nn.functional.conv2d", "float32"),
        ("cudnn-deterministic", "nn.functional.conv1d", "float64"),
        ("without-cudnn", "nn.functional.conv_transpose2d", "float32"),
        ("math-attention", ATTENTION, "float32"),
        ("flash-attention", ATTENTION, "bfloat16"),
        ("graph", "nn.functional.layer_norm", "float32"),
        ("graph", "cat", "float16"),
        ("graph-replays", None, "float32"),
        ("nvrtc", None, "float32"),
    ],
)
def test_right_kernels_pass(axis, name, dtype):
    assert failed(run(axis, name, dtype)) == set()


def in_tf32(function, switch):
    def cut(x):
        if not isinstance(x, torch.Tensor) or x.dtype != torch.float32 or not switch():
            return x
        return x + ((x.detach().view(torch.int32) & -(2**13)).view(torch.float32) - x.detach())

    return lambda *args, **kwargs: function(*map(cut, args), **kwargs)


@pytest.mark.parametrize(
    ("axis", "name", "flags"),
    [("cublas", "mm", torch.backends.cuda.matmul), ("cudnn", "nn.functional.conv2d", torch.backends.cudnn)],
    ids=["cublas", "cudnn"],
)
def test_tf32_passes_only_where_it_is_switched_on(monkeypatch, axis, name, flags):
    op, seen = catalogue()[name], set()
    function = op.function
    monkeypatch.setattr(
        op, "function", in_tf32(function, lambda: seen.add(flags.allow_tf32) or flags.allow_tf32)
    )
    assert (failed(run(axis, name)), seen, flags.allow_tf32) == (set(), {True, False}, False)
    monkeypatch.setattr(op, "function", in_tf32(function, lambda: True))
    wrong = failed(run(axis, name))
    assert wrong
    assert not any("tf32" in subcase for subcase in wrong)


def test_one_wrong_attention_kernel_fails_alone(monkeypatch):
    op = catalogue()[ATTENTION]
    function = op.function

    def wrong_in_flash(*args, **kwargs):
        forced = torch.backends.cuda.flash_sdp_enabled() and not torch.backends.cuda.math_sdp_enabled()
        return function(*args, **kwargs | ({"is_causal": False} if forced else {}))

    monkeypatch.setattr(op, "function", wrong_in_flash)
    assert failed(run("flash-attention", ATTENTION, "float16", ("causal*heads",))) == {"causal-heads"}
    assert failed(run("math-attention", ATTENTION, "float16", ("causal*heads",))) == set()


def test_a_kernel_that_is_not_offered_is_unverified():
    findings = run("cudnn-attention", ATTENTION, "float16")
    assert (findings.checks, [SDPBackend.CUDNN_ATTENTION.name in x for x in findings.unverified]) == (
        0,
        [True],
    )


def test_a_graph_that_does_not_replay_fails(monkeypatch):
    monkeypatch.setattr(nvidia, "capture", lambda step, device: (step(), lambda: None))
    findings = run("graph", "mm")
    assert failed(findings) == set(findings.ran)
    assert failed(run("graph-replays")) == {"in-place", "random"}


def test_a_compiler_that_keeps_its_first_scalar_or_takes_anything_fails(monkeypatch):
    monkeypatch.setattr(nvidia, "jit_kernel", lambda source, **_: lambda x, y=0, alpha=1: x * y + x)
    findings = run("nvrtc")
    assert failed(findings) == set(findings.ran)


@pytest.mark.parametrize(
    ("library", "loaded", "agrees"),
    [
        ("nccl", (9, 5, 1), True),
        ("nccl", (9, 5, 2), False),
        ("cudnn", (9, 6, 0), True),
        ("cudnn", (9, 4, 9), False),
        ("cudnn", (10, 5, 1), False),
    ],
)
def test_versions(monkeypatch, library, loaded, agrees):
    monkeypatch.setattr(nvidia, f"{library}_versions", lambda: ((9, 5, 1), loaded))
    assert (not failed(run(f"{library}-version"))) is agrees
