"""A compiler that is missing, switched off or killed never makes a pass, and leaves no files."""

import tempfile

import pytest

CASE = "compile/own/float32/fusions"
RUN = f"run --backend cpu -n 1 --case {CASE}:integers"


def test_without_a_host_compiler_inductor_is_unverified(torchstone, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    run = torchstone(RUN)
    assert (run.status, run.cases[CASE]["outcome"]) == (3, "unverified")
    assert "needs a C++ compiler" in run.cases[CASE]["reason"]


def test_a_device_that_inductor_does_not_know_is_unverified(torchstone):
    run = torchstone(f"{RUN} --backend sim --import torchstone.sim")
    assert (run.status, "Inductor does not support sim" in run.cases[CASE]["reason"]) == (3, True)


def test_a_compiler_can_be_disclaimed(torchstone):
    assert torchstone(RUN, profile="capabilities.compiler = false").cases[CASE]["outcome"] == "unclaimed"


def test_a_compiler_that_is_not_registered_fails(torchstone):
    assert torchstone(RUN, profile='compiler = "absent"').failures(CASE) == [("integers", "raised")]


def test_compilation_that_is_switched_off_fails(torchstone, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert torchstone(RUN, profile='compiler = "aot_eager"').failures(CASE) == [("integers", "raised")]


@pytest.mark.parametrize(("ending", "outcome"), [("return graph", "passed"), ("os.abort()", "crashed")])
def test_the_cache_is_private_and_is_removed(torchstone, monkeypatch, tmp_path, ending, outcome):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    backend = f"""
        import pathlib
        from torch._inductor.runtime.cache_dir_utils import cache_dir

        @torch._dynamo.register_backend
        def mine(graph, examples):
            pathlib.Path(cache_dir(), "kernel").touch()
            pathlib.Path("cache").write_text(cache_dir())
            {ending}
    """
    run = torchstone(RUN, backend=backend, profile='compiler = "mine"')
    cache = tmp_path / (tmp_path / "cache").read_text()
    assert run.cases[CASE]["outcome"] == outcome
    assert (cache.parents[1], cache.parent.exists()) == (tmp_path, False)
