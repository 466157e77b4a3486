"""What belongs to the contract of a run, and what does not."""

from argparse import Namespace

import msgspec
import pytest

from torchstone.cli import main
from torchstone.cli.recording import contract_of, narrow_to_last_failures
from torchstone.core.kernel import Kernel
from torchstone.core.results import Record, Selection, encode
from torchstone.core.vocabulary import Outcome
from torchstone.profile.model import Profile
from torchstone.reports import verdict
from torchstone.reports.assembly import assemble

FAILED = Record("models/mm/float32/mine", "models", "mm", "float32", Outcome.FAILED, None, 1)


def store(directory, **terms):
    contract = msgspec.structs.replace(contract_of("cpu", (), Selection(), Profile(), True), **terms)
    (directory / "results.json").write_bytes(encode(assemble(contract, {}, [FAILED])))


def test_the_digest_covers_the_shipped_models(tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "PACKAGE", tmp_path)
    (tmp_path / "models" / "shipped").mkdir(parents=True)
    digests = []
    for name, text in (("models/shipped/a.json", "1"), ("models/shipped/a.json", "2"), ("other.json", "")):
        (tmp_path / name).write_text(text)
        digests.append(verdict.contract_digest())
    assert digests[0] != digests[1] == digests[2]


@pytest.mark.parametrize(("named", "kept"), [([], ["mine.json"]), (["moved.json"], ["moved.json"])])
def test_the_last_failures_are_rerun_with_their_recordings(tmp_path, named, kept):
    store(tmp_path, selection=Selection(models=("mine.json",)))
    given = Namespace(last_failed=True, cases=[], shard=None, out=tmp_path, models=named)
    narrow_to_last_failures(given)
    assert (given.cases, given.models) == ([FAILED.id], kept)


def test_verify_refuses_the_check_of_a_kernel(tmp_path, capsys):
    store(tmp_path, kernel=Kernel("mine:softmax"))
    assert main(["verify", str(tmp_path), "--partial"]) == 2
    assert "a `torchstone check` of one kernel" in capsys.readouterr().err
