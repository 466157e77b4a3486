"""The suite `collectives` on gloo: it passes, it can fail, and it leaves no rank behind."""

import time
from pathlib import Path

import pytest

CASE = "collectives/all-devices"
RUN = f"run --backend cpu -n 1 --case '{CASE}:"


def replacing(name, body):
    return f"""
        import torch.distributed as dist
        real = dist.{name}

        def wrong(x, *args, **kwargs):
            {body}

        dist.{name} = wrong
    """


def test_every_collective_passes_on_two_ranks(torchstone):
    run = torchstone(f"{RUN}*/int64/*'")
    assert (run.status, run.cases[CASE]["checks"]) == (0, 28)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("all_reduce", "pass"),
        ("all_reduce", "y = x.double(); real(y); x.copy_(y)"),
        ("broadcast", "real(x, 0)"),
        ("all_gather", "real(x[::-1], *args)"),
    ],
    ids=["nothing", "narrow", "root", "order"],
)
def test_a_wrong_collective_fails(torchstone, name, body):
    run = torchstone(f"{RUN}{name}/int64/67'", backend=replacing(name, body))
    assert run.failures(CASE) == [(f"{name}/int64/67", "value")] * 2


@pytest.mark.parametrize("accident", ["1 / 0", "os._exit(7)"])
def test_after_an_accident_in_one_rank_the_others_start_again(torchstone, accident):
    backend = replacing("broadcast", f"real(x, *args) if dist.get_rank() == 0 else {accident}")
    run = torchstone(f"{RUN}{{broadcast,scatter}}/int64/67'", backend=backend)
    assert run.failures(CASE) == [("broadcast/int64/67", "raised")]
    assert "rank 1: " in run.cases[CASE]["failures"][0]["message"]
    assert run.cases[CASE]["checks"] == 2


def test_ranks_die_with_their_worker(torchstone):
    body = "open(f'rank-{os.getpid()}', 'w'); dist.barrier(); os.kill(worker, 9); time.sleep(600)"
    backend = replacing("broadcast", body) + "    worker = os.getpid()\n"
    run = torchstone(f"{RUN}broadcast/int64/67' --no-shrink", backend=backend)
    assert run.cases[CASE]["outcome"] == "crashed"
    ranks = [path.name.removeprefix("rank-") for path in torchstone.directory.glob("rank-*")]
    assert len(ranks) == 2
    for _ in range(600):
        if not any(map(is_running, ranks)):
            return
        time.sleep(0.1)
    pytest.fail("a rank outlived its worker")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_spawned_ranks_load_the_backend(torchstone):
    """They start so on every accelerator."""
    backend = replacing("all_reduce", "real(x); x += 1")
    line = "run --backend cpu -n 1 --case 'collectives/one-rank:{all_reduce,reduce}/int64/67'"
    run = torchstone(line, backend=backend, profile='format = 1\nstart_method = "spawn"')
    assert run.failures("collectives/one-rank") == [("all_reduce/int64/67", "value")]
    assert run.cases["collectives/one-rank"]["checks"] == 2


def test_a_device_without_a_backend_is_unverified(torchstone):
    run = torchstone("run --backend sim --import torchstone.sim -n 1 --suite collectives")
    assert (run.status, {case["outcome"] for case in run.cases.values()}) == (3, {"unverified"})
