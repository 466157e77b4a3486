"""What Inductor refuses on an older GPU is unverified there, and is compiled everywhere else."""

from types import SimpleNamespace

import pytest
import torch

from torchstone.operators.families import catalogue
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile
from torchstone.support.compile import call_graphs, compilers
from torchstone.support.compile.frontends import Dynamo
from torchstone.support.compile.judging import Judge

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("backend", "device", "capability", "dtype", "is_refused"),
    [
        (None, GPU, (7, 5), torch.bfloat16, True),
        ("inductor", GPU, (7, 5), torch.bfloat16, True),
        ("inductor", GPU, (8, 0), torch.bfloat16, False),
        ("inductor", GPU, (7, 5), torch.float16, False),
        ("aot_eager", GPU, (7, 5), torch.bfloat16, False),
        ("inductor", torch.device("cpu"), (7, 5), torch.bfloat16, False),
    ],
)
def test_inductor_needs_ampere_for_bfloat16(monkeypatch, backend, device, capability, dtype, is_refused):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert bool(compilers.hardware_reason(backend, device, [dtype])) == is_refused


@pytest.mark.parametrize(("name", "dtype"), [("neg", torch.bfloat16), ("bfloat16", torch.float32)])
def test_a_graph_with_such_an_operand_or_result_is_unverified(monkeypatch, name, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    graph = next(filter(None, (make() for _, make in call_graphs.one_call(catalogue()[name], dtype))))
    found = Judge(SimpleNamespace(torch=GPU), Claims(Profile()), Dynamo("inductor")).blamed(graph)
    assert "below compute capability 8.0" in found.unverified
    assert not found.mismatches
    assert not found.checks
