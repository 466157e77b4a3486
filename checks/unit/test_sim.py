"""The simulated device is as strict as its page says. A process can have only one, so each test forks."""

import pytest
import torch
from faults.isolation import in_fork

from torchstone.core.discovery import import_all


def on_sim(function):
    def loaded():
        import_all("torchstone.sim")
        yield from function()

    return in_fork(loaded)


def test_a_side_stream_works_only_when_it_is_waited_for():
    def sights():
        x, side = torch.zeros(1, device="sim"), torch.Stream("sim")
        with side:
            x.add_(1)
        yield x.item()
        side.synchronize()
        yield x.item()

    assert on_sim(sights) == [0, 1]


def test_a_side_stream_resizes_an_output_at_the_launch():
    def sights():
        x, side = torch.ones(2, 2, device="sim"), torch.Stream("sim")
        fitting, flat = torch.zeros(2, 2, device="sim"), torch.zeros(4, device="sim")
        with side:
            yield torch.mm(x, x, out=flat).shape
            torch.mm(x, x, out=fitting)
        yield fitting.sum().item()
        side.synchronize()
        yield fitting.sum().item(), flat.sum().item()

    assert on_sim(sights) == [(2, 2), 0, (8, 8)]


def test_new_memory_is_poisoned_and_counted():
    def sights():
        x = torch.empty(100, dtype=torch.uint8, device="sim")
        yield set(x.tolist()), torch.accelerator.memory_allocated()

    assert on_sim(sights) == [({0x7F}, 100)]


@pytest.mark.parametrize("elsewhere", ["cpu", "sim:1"])
def test_an_operand_from_elsewhere_is_refused(elsewhere):
    with pytest.raises(RuntimeError, match="same device"):
        on_sim(lambda: [torch.ones(2, device="sim") + torch.ones(2, device=elsewhere)])


def test_without_a_compiler_the_error_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler: install no-such-compiler"):
        on_sim(list)
