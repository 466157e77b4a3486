"""Many crashes, a killed run, a full disk and shards: every case is accounted for, once."""

import os
import resource
import signal
from collections import Counter

import pytest

SIM = "run --backend sim --import torchstone.sim"
SOME = (
    "run --backend cpu --profile none --case 'ops/{cosh,sinh,tanh}/{float32,bfloat16,int8}/{typical,values}'"
)


def files(directory):
    found = {path.relative_to(directory): path for path in directory.rglob("*") if path.is_file()}
    # The commands of summary.json name its directory.
    own = f'"{directory.name}"'.encode()
    kept = (name for name in found if name.name != "previous.json")
    return {name: found[name].read_bytes().replace(own, b"DIR") for name in kept}


def test_a_hundred_crashes_and_three_hangs_cost_as_many_cases(torchstone):
    crashing = ["acos", "asin", "atan", "cos", "cosh", "sin", "sinh", "tan", "tanh", "exp"]
    types = "bool,uint8,int8,int16,int32,int64,float16,bfloat16,float32,float64"
    backend = f"""
        import ctypes, torchstone.sim

        for name in {crashing}:
            torchstone.sim.substitute(name, lambda x: ctypes.string_at(0))

        def sqrt(x):
            if x.dtype in (torch.int8, torch.float16, torch.float64):
                time.sleep(3600)
            return x.sqrt()

        torchstone.sim.substitute("sqrt", sqrt)
    """
    cases = f"--case 'ops/{{{','.join(crashing)},sqrt,logical_not}}/{{{types}}}/typical'"
    run = torchstone(f"{SIM} {cases} -n 2 --timeout 15", backend=backend)
    assert Counter(case["outcome"] for case in run.cases.values()) == {
        "crashed": 100,
        "timeout": 3,
        "passed": 17,
    }
    lost = [case for case in run.cases.values() if case["outcome"] != "passed"]
    assert all("planted.py" in (run.out / case["log"]).read_text() for case in lost)
    assert all(
        f"torch.{case['op']}(x0)" in (run.out / case["explanation"]["script"]).read_text() for case in lost
    )
    assert (run.status, run.results["not_run"], run.stdout.count("\nCRASHED ")) == (1, 0, 10)


def test_a_backend_that_dies_on_everything_is_given_up(torchstone):
    backend = """
        from torch.utils._python_dispatch import TorchDispatchMode

        class Fatal(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                if torch.Tag.pointwise in func.tags and "clone" not in func.name():
                    os.abort()
                return func(*args, **kwargs or {})

        Fatal().__enter__()
    """
    run = torchstone(
        "run --backend cpu --case 'ops/{asin*,atan*,co*h,sin*,tan*}/*/typical' --no-shrink -n 1",
        backend=backend,
    )
    assert (run.status, "Given up: Every one of" in run.stdout) == (1, True)
    assert len(run.cases) < 20 < 100 < run.results["not_run"]


def test_after_a_refused_index_the_case_goes_on_in_a_new_worker(torchstone):
    backend = """
        import torchstone.sim

        def stuck(*args):
            raise RuntimeError("device-side assert")

        def take(x, index):
            try:
                return x.take(index)
            except IndexError:
                torch.Tensor.cpu = stuck
                raise

        torchstone.sim.substitute("take", take)
    """
    line = f"{SIM} --case ops/take/float32/bounds -n 1 --no-shrink"
    (healthy,) = torchstone(line, profile="").cases.values()
    assert torchstone(line, backend=backend, profile="").status == 1
    run = torchstone(line, backend=backend, profile="fatal_index_checks = true")
    assert [(x["outcome"], x["checks"]) for x in run.cases.values()] == [("passed", healthy["checks"])]
    assert "does not outlast a refused index" in run.stdout


def test_after_a_fault_on_the_device_the_case_goes_on_only_if_that_is_waived(torchstone):
    backend = """
        import torchstone.sim

        def stuck(*args):
            raise RuntimeError("misaligned address")

        def cosh(x):
            if x.numel() == 255:
                torch.Tensor.cpu = stuck
            return true_cosh(x).to(x.dtype)

        torchstone.sim.substitute("cosh", cosh)
    """
    line = f"{SIM} --case 'ops/cosh/float32/sizes:n={{129,255,256,257}}' -n 1 --no-shrink"
    profile = "fatal_index_checks = true\n"
    waiver = (
        "[[waivers]]\nids = ['ops/cosh/*:n=255']\nsymptoms = ['raised']\nreason = 'x'\nunconfirmed = true"
    )
    run = torchstone(line, backend=backend, profile=profile)
    assert run.failures("ops/cosh/float32/sizes") == [("n=255", "raised")]
    (stopped,) = run.cases.values()
    (waived,) = torchstone(line, backend=backend, profile=profile + waiver).cases.values()
    assert (stopped["checks"], waived["checks"], waived["outcome"]) == (1, 3, "waived")


PAUSES = """
    import subprocess

    @kernel("tanh")
    def tanh(x):
        if os.path.exists("pause"):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
            os.symlink(str(child.pid), "child")
            time.sleep(3600)
        return torch.tanh(x, out=torch.empty(0, dtype=torch.result_type(x, 1.0)))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_and_resumed_run_equals_a_whole_one(torchstone, tmp_path, number):
    line = f"{SOME} -n 1 --timeout 3600"
    whole = torchstone(f"{line} --out whole", out="whole", backend=PAUSES)
    (tmp_path / "pause").touch()
    process = torchstone.start(line, backend=PAUSES)
    torchstone.wait_until((tmp_path / "child").is_symlink)
    assert "another run is writing" in torchstone(line).stderr
    os.kill(process.pid, number)
    process.join()
    status = tmp_path / "/proc" / os.readlink(tmp_path / "child") / "cmdline"
    torchstone.wait_until(lambda: not status.exists() or not status.read_text())

    report = torchstone("report torchstone-logs")
    assert (report.status, "Verdict: incomplete" in report.stdout, " not run" in report.stdout) == (
        130,
        True,
        True,
    )
    assert "another selection" in torchstone(f"{line} --resume --dtype int8", backend=PAUSES).stderr
    (tmp_path / "pause").unlink()
    resumed = torchstone(f"{line} --resume", backend=PAUSES)
    assert (resumed.status, files(resumed.out)) == (1, files(whole.out))
    assert "of 18 cases" not in resumed.stderr


def test_a_full_disk_keeps_what_finished(torchstone):
    line = f"{SOME} -n 1 --no-shrink --dtype int8 --dtype float32 --op tanh --op cosh"
    whole = torchstone(f"{line} --out whole", out="whole")
    torchstone.before = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4500, 4500))
    cut = torchstone(line)
    assert (cut.status, "--resume goes on" in cut.stderr, "Traceback" in cut.stderr) == (70, True, False)
    torchstone.before = lambda: None
    with (cut.out / "journal.jsonl").open("a") as journal:
        journal.write('{"id":"ops/cut/sho')
    assert torchstone("report torchstone-logs").status == 130
    assert files(torchstone(f"{line} --resume").out) == files(whole.out)


def test_x_stops_and_last_failed_reruns_the_failures(torchstone):
    stopped = torchstone(f"{SOME} -n 1 -x --no-shrink")
    assert (stopped.status, stopped.results["counts"]["failed"], stopped.results["not_run"] > 0) == (
        1,
        1,
        True,
    )
    whole = torchstone(f"{SOME} --resume --no-shrink")
    failed = {name for name, case in whole.cases.items() if case["outcome"] == "failed"}
    assert 1 < len(failed) < len(whole.cases) == 18
    assert set(torchstone("run --backend cpu --profile none --last-failed --no-shrink").cases) == failed
    assert torchstone("run --backend cpu --last-failed").status == 0
    assert "no case failed" in torchstone("run --backend cpu --last-failed").stderr


def test_a_shard_may_be_empty(torchstone):
    line = "run --backend cpu --case ops/cosh/float32/typical -n 1"
    assert [torchstone(f"{line} --shard {n}/2 --out s{n}").status for n in (1, 2)] == [0, 3]
    assert torchstone("merge s1 s2").results["counts"]["passed"] == 1


def test_four_shards_merge_to_the_files_of_one_run(torchstone):
    whole = torchstone(f"{SOME} --out whole", out="whole")
    for number in (1, 2, 3, 4):
        torchstone(f"{SOME} -n 1 --shard {number}/4 --out s{number}")
    merged = torchstone("merge s3 s1/results.json s4 s2 --profile none")
    assert (merged.status, files(merged.out)) == (1, files(whole.out))

    torchstone(f"{SOME} -n 1 --shard 4/4 --dtype int8 --out other")
    for shards, words in {
        "s1 s2 s4": "shard 3/4 is missing",
        "s1 s2 s3 s4 s2": "shard 2/4 is repeated",
        "s1 s2 s3 other": "does not match s1 in its selection",
        "s1 whole": "not a shard",
    }.items():
        refused = torchstone(f"merge {shards}")
        assert (refused.status, words in refused.stderr) == (2, True)
    assert files(merged.out) == files(whole.out)
