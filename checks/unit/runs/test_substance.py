"""A verdict says how much it rests on: what was claimed, what was loaded, and what ran just now."""

from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.core.results import Record, Selection, Waived
from torchstone.core.vocabulary import Level, Outcome, Symptom
from torchstone.reports import html, junit, loading, markdown, wording
from torchstone.reports.assembly import assemble
from torchstone.reports.merging import merge
from torchstone.reports.summary import summarize

STORED = loading.load(Path(__file__).parents[1] / "stored" / "a134709" / "results.json")
RUN = "run --backend cpu --profile none --case 'ops/cosh/{float32,float64}/typical' -n 1"


def record(case_id, outcome):
    suite, _, rest = case_id.partition("/")
    op = rest.partition("/")[0] if suite == "ops" else None
    waived = [Waived("x", Symptom.VALUE, 0)] if outcome == "waived" else []
    reason = "why" if outcome in ("unclaimed", "unverified") else None
    return Record(case_id, suite, op, None, Outcome(outcome), None, int(not reason), reason, waived=waived)


def results(outcomes, **selection):
    contract = msgspec.structs.replace(STORED.contract, selection=Selection(**selection))
    records = [record(*pair) for pair in outcomes.items()]
    return assemble(contract, STORED.environment, [*STORED.controls, *records])


@pytest.mark.parametrize(
    ("operator", "selection", "verdict"),
    [
        ("passed", {}, "conformant"),
        ("unclaimed", {}, "unverified"),
        ("unverified", {}, "unverified"),
        ("waived", {}, "unverified"),
        ("waived", {"level": Level.SMOKE}, "unverified"),
        ("unclaimed", {"shard": (1, 1)}, "unverified"),
        ("unclaimed", {"suites": ("ops", "runtime")}, "unverified"),
        ("waived", {"suites": ("ops", "runtime")}, "partial"),
        ("unclaimed", {"shard": (1, 2)}, "partial"),
        (None, {"suites": ("runtime",)}, "partial"),
    ],
)
def test_a_run_that_selects_operators_has_to_check_one(operator, selection, verdict):
    outcomes = {"runtime/copies": "passed", "extra/mine": "passed"}
    found = results(outcomes | ({"ops/neg/a": operator} if operator else {}), **selection)
    assert found.verdict == verdict
    assert ("no case of an operator passed" in wording.verdict(found)) == (verdict == "unverified")


def test_shards_that_checked_no_operator_between_them_merge_to_no_verdict():
    shards = {
        f"s{n}": results({f"runtime/{n}": "passed", f"ops/neg/{n}": "unclaimed"}, shard=(n, 2))
        for n in (1, 2)
    }
    assert [x.verdict.status for x in (*shards.values(), merge(shards)[0])] == [0, 0, 3]


def test_a_profile_without_operators_exits_3_and_verify_agrees(torchstone):
    line = "run --backend cpu --case ops/cosh/float32/typical --case 'serialization/*' -n 1"
    run = torchstone(line, profile="operators = []")
    assert (run.status, run.results["verdict"], run.results["counts"]["passed"] > 0) == (
        3,
        "unverified",
        True,
    )
    assert torchstone("verify torchstone-logs --partial").status == 3


def test_every_report_has_the_share_and_the_imports():
    outcomes = ["passed", "passed", "waived", "unverified", "unclaimed", "unclaimed"]
    found = results({f"ops/neg/{n}": x for n, x in enumerate(outcomes)} | {"extra/mine": "passed"})
    found.cases[1].unclaimed = {"why": 1}
    found.environment["autoloaded"] = "vendor:load"
    share = "66.6% of the contract claimed (4 of 6 cases; 1 claimed in part, 1 waived, 1 unverified)"
    assert wording.verdict(found) == f"conformant with 2 declared limits; {share}"
    pages = summarize(found, []), markdown.render(found, []), html.render(found, [], str), junit.render(found)
    del found.environment["autoloaded"]
    assert all(share in page and "imported young; autoloaded vendor:load" in page for page in pages)
    assert ElementTree.fromstring(pages[-1]).find(".//property[@name='claimed']").get("value") == share


@given(st.integers(1, 10**6), st.data())
def test_a_share_is_never_rounded_to_all_or_nothing(whole, data):
    part = data.draw(st.integers(0, whole) | st.sampled_from([1, whole - 1]))
    text = wording.percent(part, whole)
    assert (text == "100%", text == "0%") == (part == whole, part == 0)


def test_a_backend_that_torch_loads_by_itself_is_named(torchstone, tmp_path, monkeypatch):
    (tmp_path / "vendor-1.dist-info").mkdir()
    (tmp_path / "vendor-1.dist-info" / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (tmp_path / "vendor-1.dist-info" / "entry_points.txt").write_text("[torch.backends]\nv = vendor:load\n")
    monkeypatch.delenv("TORCH_DEVICE_BACKEND_AUTOLOAD", raising=False)
    assert (
        torchstone(RUN, backend="")
        .stdout.splitlines()[0]
        .endswith("imported planted; autoloaded vendor:load")
    )
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    assert "it had another autoloaded" in torchstone(f"{RUN} --resume", backend="").stderr


def test_a_resumed_run_says_first_what_is_left_and_last_what_was_carried_over(torchstone):
    wrong = 'kernel("cosh")(torch.clone)'
    first = torchstone(f"{RUN} --resume -x --no-shrink", backend=wrong)
    assert first.stdout.startswith("There is no run to resume")
    assert "carried over" not in first.stdout

    lines = torchstone(f"{RUN} --resume", backend="").stdout.splitlines()
    assert lines[0] == "Resuming the run in torchstone-logs: 1 case carried over, 1 left to run."
    assert lines[-1] == "Verdict: not conformant; 1 of 2 cases carried over from an earlier run"

    stored = (first.out / "results.json").read_bytes()
    lines = torchstone(f"{RUN} --resume", backend=wrong).stdout.splitlines()
    assert lines[0].startswith("Nothing is left to run")
    assert lines[-1].endswith("2 of 2 cases carried over from an earlier run, and none was run now")
    assert (first.out / "results.json").read_bytes() == stored
