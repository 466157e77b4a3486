"""`torchstone init --update`, on a backend that has grown since its profile was written."""

import codecs

import pytest
from stored_runs import record

from torchstone.cli import probing, profile_update
from torchstone.cli.survey import Survey
from torchstone.core.vocabulary import Capability
from torchstone.profile import reader, updating

BACKEND = """
    import torchstone.sim as sim

    def missing(*args, **kwargs):
        raise NotImplementedError

    def copy(target, source, non_blocking=False):
        return target.copy_(source) if str(target.dtype)[6:] in ("float32", "float64", "int64") else missing()

    sim.substitute("copy_", copy)
    sim.substitute("sinh", lambda x: missing() if x.dtype == torch.float64 else x.sinh() + 1)
    sim.substitute("tan", missing)
"""
PROFILE = """\
device = "sim"
imports = ["planted"]
dtypes = ["float32", "float64"] # mine
operators = ["cosh"]
capabilities.out = false

[[exclusions]]
operators = ["cosh"]
dtypes = ["float64"]
reason = "not implemented in these dtypes"
"""
UPDATE = "init --update p.toml -n 1"


@pytest.fixture
def profile(torchstone, tmp_path, monkeypatch):
    """Of the capabilities only `out` is tried, to save time."""
    from torchstone.cli import capability_trials as trials

    only_out = {Capability.OUT: trials._SUBCASES[Capability.OUT]}
    monkeypatch.setattr(probing, "try_capabilities", lambda found: trials._try_subcases(found, only_out))
    (tmp_path / "p.toml").write_text(PROFILE)
    return tmp_path / "p.toml"


def test_it_claims_what_now_runs_and_says_so(torchstone, profile, tmp_path):
    real = tmp_path / "real.toml"
    real.write_bytes(PROFILE.replace("\n", "\r\n").encode("utf-16"))
    real.chmod(0o640)
    profile.unlink()
    profile.symlink_to(real)

    run = torchstone(f"{UPDATE} --op sinh --op tan", backend=BACKEND)
    assert (run.status, run.stdout.splitlines()) == (
        0,
        [
            "Updated p.toml.",
            "  Added operators: sinh",
            "  Added capabilities: out",
            "  Of the new claims, excluded as not implemented: sinh (float64)",
            "It now claims 1 case that failed already: ops/sinh/float32/typical",
            "Dtypes that run, and that only a probe without --op adds: int64",
        ],
    )
    run = torchstone(line := f"{UPDATE} --op sinh --op cosh")
    assert "  Added dtypes: int64\n  No longer excluded: cosh (float64)\n" in run.stdout
    assert (profile.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert real.read_bytes().startswith(codecs.BOM_UTF16)
    assert '"int64"] # mine\r\n' in real.read_bytes().decode("utf-16")
    found = reader.load(str(profile), "sim")
    assert (found.operators, [x.operators for x in found.exclusions]) == (("cosh", "sinh"), [("sinh",)])

    before = real.stat()
    run = torchstone(line)
    assert (run.status, "is unchanged" in run.stdout, real.stat().st_ino) == (0, True, before.st_ino)


def no_space(descriptor):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("patch", "status", "words"),
    [
        ((profile_update.os, "fsync", no_space), 2, "No space left"),
        ((updating, "widened", lambda *_: updating.Update("dtypes = [")), 70, "would be invalid"),
        ((updating, "widened", lambda *_: updating.Update('dtypes = ["bool"]')), 70, "would narrow a claim"),
    ],
)
def test_an_error_leaves_the_file_alone(torchstone, profile, monkeypatch, patch, status, words):
    typical = {("sinh", "float32"): record("ops/sinh/float32/typical")}
    monkeypatch.setattr(probing, "survey", lambda options, known: Survey(options, list(typical), typical))
    monkeypatch.setattr(*patch)
    run = torchstone(f"{UPDATE} --op sinh")
    assert (run.status, words in run.stderr, profile.read_text()) == (status, True, PROFILE)
    assert not list(profile.parent.glob(".*"))


def test_an_interrupted_probe_leaves_the_file_alone(torchstone, profile):
    stop = '    sim.substitute("sinh", lambda x: (os.kill(os.getppid(), signal.SIGINT), time.sleep(600)))'
    run = torchstone(f"{UPDATE} --op cosh --op sinh", backend=BACKEND + stop)
    assert (run.status, run.stdout, profile.read_text()) == (130, "p.toml is unchanged.\n", PROFILE)


def test_a_bad_file_is_refused_before_the_probe(torchstone, profile):
    profile.write_text(PROFILE.replace('"cosh"', '"coshh"'))
    for line, words in (
        (UPDATE, "p.toml:4: unknown operator"),
        ("init --update q.toml", "q.toml is no file"),
    ):
        run = torchstone(line)
        assert (run.status, words in run.stderr) == (2, True), run.stderr
