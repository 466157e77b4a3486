"""A backend that takes its process down at exit fails the run, as it would fail a plain script."""

import atexit
import ctypes
import os
import subprocess
import weakref

import pytest

RUN = "run --backend cpu --profile none --case 'ops/cosh/{float32,float64}/typical' --no-shrink"
EXIT = "controls/exit"
ABORTS = "import atexit\nif not os.path.exists('mended'): atexit.register(os.abort)"


def exit_of(run):
    found = [x for x in run.results["controls"] if x["id"] == EXIT]
    return [(x["outcome"], x["failures"][0]["message"].rpartition(": ")[2]) for x in found]


def library(directory, source):
    path = directory / "libend.so"
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=f"#include <stdlib.h>\n{source}", text=True, check=True)
    return path


def test_it_fails_the_same_whatever_the_workers_shards_and_resumptions(torchstone, tmp_path):
    whole = torchstone(f"{RUN} -n 1 --out whole", out="whole", backend=ABORTS)
    assert (whole.status, whole.results["counts"]["passed"]) == (1, 2)
    assert exit_of(whole) == [("crashed", "the process died of signal 6 (Aborted)")]
    assert "Negative controls: 5 of 5 held" in whole.stdout
    for name in ("summary.txt", "summary.md", "report.html", "junit.xml"):
        assert "exit cleanly" in (whole.out / name).read_text()
    expected = (whole.out / "results.json").read_bytes()

    for number in (1, 2):
        torchstone(f"{RUN} -n 2 --shard {number}/2 --out s{number}", backend=ABORTS)
    merged = torchstone("merge s2 s1")
    assert (merged.status, (merged.out / "results.json").read_bytes()) == (1, expected)
    assert list((merged.out / "logs").iterdir())
    verified = torchstone("verify torchstone-logs --partial")
    assert (verified.status, "Verified: all 2 cases" in verified.stdout) == (1, True)

    (tmp_path / "mended").touch()
    resumed = torchstone(f"{RUN} -n 1 --resume", backend=ABORTS)
    assert (resumed.status, (resumed.out / "results.json").read_bytes()) == (1, expected)
    assert torchstone(f"{RUN} -n 1", backend=ABORTS).status == 0
    assert torchstone("diff whole torchstone-logs").status == 0
    assert torchstone("diff torchstone-logs whole").status == 1


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("import weakref; weakref.finalize(library, os._exit, 7)", "exited with status 7"),
        ("class Handle:\n    def __del__(self, end=os._exit): end(8)\nhandle = Handle()", "status 8"),
        ("import ctypes; ctypes.CDLL('./libend.so')", "signal 6"),
    ],
    ids=["a finalizer", "a global's __del__", "a library's destructor"],
)
def test_every_stage_of_an_exit_is_reached(torchstone, tmp_path, backend, words):
    library(tmp_path, "__attribute__((destructor)) static void end(void) { abort(); }")
    run = torchstone(f"{RUN} -n 1", backend=backend)
    ((outcome, message),) = exit_of(run)
    assert (run.status, outcome, words in message) == (1, "crashed", True)


def test_a_hang_at_exit_fails_with_its_stack(torchstone, monkeypatch):
    monkeypatch.setattr("torchstone.runner.supervisor.LEAST_EXIT_SECONDS", 0)
    monkeypatch.setattr("torchstone.runner.supervisor.Supervisor._can_exit_without_backend", lambda _: True)
    backend = "import atexit\n@atexit.register\ndef release(): time.sleep(3600)"
    run = torchstone(f"{RUN} -n 1 --timeout 5", backend=backend)
    assert (run.status, exit_of(run)) == (1, [("timeout", "the process had not ended after 5 s")])
    assert "in release" in next((run.out / "logs").glob("controls-exit*")).read_text()


def test_it_is_found_when_the_last_case_took_the_only_worker_down(torchstone):
    backend = f'{ABORTS}\nkernel("cosh")(lambda x: os._exit(9))'
    run = torchstone(f"{RUN} -n 1", backend=backend)
    assert (run.results["counts"]["crashed"], len(exit_of(run))) == (2, 1)


def test_a_profiles_own_tests_are_followed_by_an_exit_too(torchstone, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "test_mine.py").write_text(
        "import atexit, os\ndef test_it(): atexit.register(os.abort)"
    )
    run = torchstone("run --backend cpu --suite extra -n 1", profile='test_directories = ["mine"]')
    assert (run.status, run.results["counts"]["passed"], len(exit_of(run))) == (1, 1, 1)


def test_the_supervisors_handlers_stay_its_own_and_an_exception_at_exit_passes(torchstone, tmp_path):
    def register():
        atexit.register((tmp_path / "inherited").touch)
        weakref.finalize(torchstone, (tmp_path / "inherited").touch)

    torchstone.before = register
    backend = """
        import atexit, torchstone.sim

        @atexit.register
        def release():
            open("released", "w")
            raise RuntimeError("Python prints this, and exits with 0")
    """
    run = torchstone("run --backend sim --case gradients/cosh/float32/backward -n 1", backend=backend)
    assert (run.status, (tmp_path / "released").exists(), (tmp_path / "inherited").exists()) == (
        0,
        True,
        False,
    )


def test_a_library_that_a_fork_inherits_and_cannot_destroy_is_not_the_backends_fault(torchstone, tmp_path):
    path = library(tmp_path, "__attribute__((destructor)) static void end(void) { abort(); }")
    torchstone.before = lambda: ctypes.CDLL(path)
    run = torchstone(f"{RUN} -n 1")
    assert (run.status, "exit is not judged" in run.stderr) == (0, True)
