"""How the workers of a run, and several runs, get along on the devices of one host."""

import fcntl
import itertools

import pytest

TYPICAL = "run --backend sim --no-shrink --case 'ops/cosh/{float16,bfloat16,float32,float64}/typical'"

#: Notes each call. A worker's first one waits until so many workers have made theirs.
WITNESS = """
    import fcntl, pathlib, torchstone.sim

    def is_locked():
        with open(f"torchstone-sim-{torch.sim.current_device()}.lock", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def note(*words):
        with open("calls", "a") as file:
            print(os.getpid(), *words, file=file)

    def cosh(x):
        note(torch.sim.current_device(), is_locked())
        calls = pathlib.Path("calls")
        while len({line.split()[0] for line in calls.read_text().splitlines()}) < TOGETHER:
            time.sleep(0.01)
        return true_cosh(x).to(x.dtype) + (x.dtype == WRONG)

    torchstone.sim.substitute("cosh", cosh)
"""


def witness(together=1, wrong=None, more=""):
    return f"{WITNESS}\n    TOGETHER, WRONG = {together}, {wrong}\n{more}"


def calls(torchstone):
    path = torchstone.directory / "calls"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture(autouse=True)
def locks(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHSTONE_LOCK_DIR", str(tmp_path))


def test_workers_that_share_are_on_the_device_together_and_keep_others_off(torchstone):
    assert torchstone(f"{TYPICAL} --share-gpu -n 3", backend=witness(together=3)).status == 0
    assert {is_locked for _, _, is_locked in calls(torchstone)} == {"True"}


def test_a_run_waits_for_another_without_a_worker(torchstone):
    farewell = "    import atexit; atexit.register(pathlib.Path('left').touch)"
    with (torchstone.directory / "torchstone-sim-0.lock").open("a") as other:
        process = torchstone.start(f"{TYPICAL} --share-gpu -n 2", backend=witness(more=farewell))
        fcntl.flock(other, fcntl.LOCK_EX)
        torchstone.wait_until((torchstone.directory / "left").exists)
        assert calls(torchstone) == []
        fcntl.flock(other, fcntl.LOCK_UN)
        assert torchstone.finish(process).results["counts"]["passed"] == 4


def test_a_kernel_may_take_the_lock_that_its_run_holds(torchstone):
    backend = """
        import torchstone.sim
        from torchstone.testing import DeviceLock

        def cosh(x):
            with DeviceLock(torch.device("sim")):
                return true_cosh(x).to(x.dtype)

        torchstone.sim.substitute("cosh", cosh)
    """
    assert torchstone(f"{TYPICAL} --share-gpu -n 1", backend=backend).status == 0


def test_free_memory_limits_the_workers(torchstone):
    small = "    torch.sim.mem_get_info = lambda device=None: (6 * 2**30, 8 * 2**30)"
    run = torchstone(f"{TYPICAL} --share-gpu -n 4", backend=witness(together=2, more=small))
    assert len({pid for pid, _, _ in calls(torchstone)}) == 2
    assert "6.0 GiB free: room for 2 workers" in run.stderr


def test_all_devices_give_the_results_of_one(torchstone):
    one = torchstone(f"{TYPICAL} -n 1 --out one", out="one", backend=witness(wrong="torch.float16"))
    (torchstone.directory / "calls").unlink()
    both = torchstone(f"{TYPICAL} -n 2 --share-gpu --all-devices", backend=witness(2, "torch.float16"))
    assert {tuple(call[1:]) for call in calls(torchstone)} == {("0", "True"), ("1", "True")}
    assert (one.status, one.results) == (1, both.results)


def test_a_device_of_another_kind_is_left_out(torchstone):
    unlike = """
    torch.sim.get_device_name = lambda index: f"model {index}"
    def cosh(x):
        note(torch.sim.current_device())
        while "Going on" not in pathlib.Path("stderr").read_text():
            time.sleep(0.01)
        return true_cosh(x).to(x.dtype)
    torchstone.sim.substitute("cosh", cosh)
    """
    run = torchstone(f"{TYPICAL} -n 2 --all-devices", backend=witness(more=unlike))
    assert "Going on without sim:1: its device_name is model 1, not model 0" in run.stderr
    assert (run.status, {call[1] for call in calls(torchstone)}) == (0, {"0"})


def test_with_turns_kernels_run_under_the_lock_and_comparisons_outside_it(torchstone):
    def watch_comparisons():
        from torchstone.device import lock
        from torchstone.judge import inspection

        def compare(*arguments, real=inspection.compare):
            with open("comparisons", "a") as file:
                print(any(hold._depth for hold in lock._holds.values()), file=file)
            return real(*arguments)

        inspection.compare = compare

    torchstone.before = watch_comparisons
    assert torchstone(f"{TYPICAL} --gpu-lock -n 1", backend=witness()).status == 0
    assert {is_locked for _, _, is_locked in calls(torchstone)} == {"True"}
    assert (torchstone.directory / "comparisons").read_text().split()[-4:] == ["False"] * 4


def test_nothing_else_touches_a_device_while_a_case_faults_it(torchstone):
    more = """
    def stuck(*args):
        raise RuntimeError("device-side assert")

    def take(x, index):
        try:
            return x.take(index)
        except IndexError:
            note("faults")
            time.sleep(0.1)
            note("has-faulted")
            torch.Tensor.cpu = stuck
            raise

    torchstone.sim.substitute("take", take)
    note("starts")
    """
    line = f"{TYPICAL} --case ops/take/float32/bounds -n 2"
    assert torchstone(line, backend=witness(more=more), profile="fatal_index_checks = true").status == 0
    events = [call[1] for call in calls(torchstone)]
    assert {after for before, after in itertools.pairwise(events) if before == "faults"} == {"has-faulted"}
    assert "0" not in events[events.index("faults") :]


def test_a_worker_that_is_slow_to_leave_holds_up_no_other(torchstone, monkeypatch):
    monkeypatch.setattr("torchstone.runner.worker_process.MOST_GROWTH", 2**28)
    monkeypatch.setattr("torchstone.runner.worker_process.YOUTH_SECONDS", 0)
    backend = """
        import atexit, pathlib

        cache, leaving, last = [], pathlib.Path("leaving"), pathlib.Path("last")

        def wait_for(path):
            while not path.exists():
                time.sleep(0.01)

        @kernel("cosh")
        def cosh(x):
            if x.dtype == torch.float16 and not cache:
                cache.append(b"x" * 2**29)
                atexit.register(lambda: (leaving.touch(), wait_for(last)))
            if x.dtype == torch.float32:
                wait_for(leaving)
            if x.dtype == torch.float64:
                last.touch()
            return true_cosh(x).to(x.dtype)
    """
    line = "run --backend cpu --profile none --case 'ops/cosh/{float16,float32,float64}/typical' -n 2"
    assert torchstone(line, backend=backend).status == 0
