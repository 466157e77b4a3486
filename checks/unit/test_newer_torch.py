"""On a torch that is newer than the profile knows, every report says that failures may be PyTorch's own."""

from pathlib import Path

import msgspec
import pytest

from torchstone.cli import main
from torchstone.core.errors import UsageError
from torchstone.core.results import encode
from torchstone.profile import reader
from torchstone.profile.model import Profile
from torchstone.reports import loading, wording
from torchstone.reports.assembly import assemble

STORED = loading.load(Path(__file__).with_name("stored") / "results-1.json")


def results(torch, backend="cpu", cases=STORED.cases, **keys):
    contract = msgspec.structs.replace(
        STORED.contract, backend=backend, profile=STORED.contract.profile | keys
    )
    return assemble(contract, STORED.environment | {"torch": torch}, [*STORED.controls, *cases])


def caution(*args, **kwargs):
    return "".join(wording.newer_torch(results(*args, **kwargs)))


@pytest.mark.parametrize(
    "torch", ["2.16.1", "2.100.0", "3.0.0+cpu", "2.17.0.dev20270101+cu130", "2.17.0a0+git1234abc"]
)
def test_a_later_release_is_named(torch):
    assert f"torch {torch} is newer than 2.16.0," in caution(torch, newest_torch="2.16.0")


@pytest.mark.parametrize(
    "torch", ["2.16.0", "2.16.0+cu130", "2.16.0.post100", "2.16.0rc1", "2.9.1", "", "unknown", "9" * 30]
)
def test_no_other_version_is(torch):
    assert not caution(torch, newest_torch="2.16.0")


def test_a_run_without_failures_has_no_caution():
    assert not caution("99.0.0", cases=[x for x in STORED.cases if not x.outcome.fails_run])


@pytest.mark.parametrize("keys", [{}, {"inherit_waivers": "cpu"}])
def test_another_backend_goes_by_the_cpu(keys):
    newest = reader.shipped("cpu").newest_torch
    assert f"newer than {newest}," in caution("99.0.0", "mine", **keys)
    assert not caution(newest, "mine", **keys)


def test_the_profile_shipped_for_the_device_comes_before_the_cpus(monkeypatch):
    shipped = {"cpu": Profile(newest_torch="2.16.0"), "cuda": Profile(newest_torch="2.14.1")}
    monkeypatch.setattr(reader, "shipped", shipped.get)
    assert "newer than 2.14.1," in caution("2.15.0", "cuda:1")
    assert not caution("2.15.0", "cuda:1", newest_torch="2.15.0")


def test_every_report_has_it(tmp_path, capsys):
    (tmp_path / "results.json").write_bytes(encode(results("99.0.0")))
    assert main(["report", str(tmp_path), "--out", str(tmp_path)]) == 1
    pages = [(tmp_path / name).read_text() for name in ("summary.md", "report.html", "junit.xml")]
    for text in (capsys.readouterr().out, *pages):
        assert "Failures may be PyTorch's own: torch 99.0.0" in text


def test_a_profile_must_name_a_release():
    with pytest.raises(UsageError, match=r"p:2: '2\.16' is not a release of torch"):
        reader.parse(b'format = 1\nnewest_torch = "2.16"', "p")
