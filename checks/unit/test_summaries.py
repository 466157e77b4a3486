"""Reports tell missing from wrong, put the worst first, and stay short whatever the results."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.cli import main
from torchstone.cli.arguments import parser
from torchstone.core.extent import Extent
from torchstone.core.kernel import Kernel
from torchstone.core.results import Explanation, Failure, Limit, Missing, Record, Selection, Verdict, encode
from torchstone.core.vocabulary import Level, Outcome, Symptom
from torchstone.profile import reader
from torchstone.reports import (
    details,
    junit,
    loading,
    markdown,
    progress,
    severity,
    summary_json,
    supported,
    wording,
)
from torchstone.reports.assembly import assemble
from torchstone.reports.causes import causes
from torchstone.reports.fitting import clip
from torchstone.reports.summary import MOST_BYTES, summarize
from torchstone.runner.inquiry import worth_checking

STORED = loading.load(Path(__file__).parent / "stored" / "a134709" / "results.json")
BOILERPLATE = "This could be because the operator doesn't exist for this backend, or was omitted. Facebook"
STRIDES = Failure("a", Symptom.STRIDES, "got strides [1, 2], expected [2, 1]", "f(x)")
NAN = Failure("a", Symptom.NAN, "got nan, expected 1 (exact) at [0, 1]; 1 of 4 elements wrong", "f(x)")
RAISES = Failure("b", Symptom.RAISED, "AssertionError: the last dimension is not 16", "f(y)")


def absent(name):
    said = f"Could not run 'aten::{name}' with arguments from the 'young' backend. {BOILERPLATE}"
    return Failure("c", Symptom.RAISED, f"NotImplementedError: {said}", "f(z)")


def off(times):
    return Failure("d", Symptom.VALUE, f"off by {times} bounds", "f(w)", excess=times)


def case(op, *failures, dtype="float32", axis="typical", suite="ops", outcome=None, **rest):
    outcome = Outcome(outcome or ("failed" if failures else "passed"))
    rest = {"failures": list(failures), **rest}
    return Record(f"{suite}/{op}/{dtype}/{axis}", suite, op, dtype, outcome, None, 1, **rest)


def call(model, op, *failures, **rest):
    return case(op, *failures, suite="models", axis=model, **rest)


def run(*records, kernel=msgspec.UNSET, not_run=0, **selection):
    contract = msgspec.structs.replace(STORED.contract, selection=Selection(**selection), kernel=kernel)
    return assemble(contract, STORED.environment, [*STORED.controls, *records], not_run=not_run)


def printed(results):
    return summarize(results, causes(results))


def as_json(results, options=()):
    return json.loads(summary_json.render(results, causes(results), Path("out"), options, None))


def stored(results, directory):
    directory.mkdir(exist_ok=True)
    (directory / "results.json").write_bytes(encode(results))
    return str(directory)


YOUNG = run(
    case("abs"),
    case("neg", off(2)),
    case("cat", absent("cat.out"), RAISES),
    *(case(f"op{n}", absent(f"kernel{n % 50}")) for n in range(500)),
    case("sum", absent("sum.out"), missing=[Missing("aten::add.out", "float16"), Missing("aten::sum.out")]),
)


def test_causes_come_worst_first_however_many_cases_each_has():
    worst_first = [
        Failure("a", Symptom.CRASHED, "signal 11"),
        Failure("a", Symptom.OUTSIDE_VIEW, "3 elements changed"),
        NAN,
        Failure("a", Symptom.VALUE, "an integer", extent=Extent(1, 1)),
        off(200),
        off(20),
        Failure("a", Symptom.VALUE, "one ULP from exact", extent=Extent(1, 1e-7, 1)),
        STRIDES,
        RAISES,
        absent("add.out"),
    ]
    found = run(*(case(f"op{n}", x, axis=str(m)) for n, x in enumerate(worst_first) for m in range(n + 1)))
    assert [cause.example.failures for cause in causes(found)] == [[x] for x in worst_first]


def test_every_symptom_has_a_severity():
    assert all(severity.of_failure(Failure("a", symptom, "text")) for symptom in Symptom)


def test_the_worst_failure_is_the_one_that_is_explained():
    assert worth_checking(case("neg", absent("neg.out"), STRIDES, off(2), NAN)) is NAN
    assert worth_checking(case("neg", absent("neg.out"), RAISES)) is RAISES


@pytest.mark.parametrize(
    "explanation",
    [
        None,
        Explanation("a", "f(1)", "got strides [1], expected [2]"),
        Explanation("a", "f(1)", "got nan, expected 7"),
    ],
    ids=["not shrunk", "shrunk for strides, as in old results", "shrunk for the NaN"],
)
def test_a_nan_never_hides_under_strides(explanation):
    plain = case("neg", STRIDES, axis="a", explanation=Explanation("a", "f()", STRIDES.message))
    found = run(plain, case("neg", STRIDES, STRIDES, STRIDES, NAN, axis="b", explanation=explanation))
    failures = ElementTree.fromstring(junit.render(found)).findall(".//failure")
    for text in (printed(found), markdown.render(found, causes(found)), failures[1].text):
        assert text.index("got nan") < text.index("strides")
    assert failures[1].get("message").startswith("failed: got nan")
    assert as_json(found)["causes"][0]["symptom"] == "nan"


def test_missing_kernels_are_one_table_after_the_wrong_results():
    text = printed(YOUNG)
    assert re.findall(r"^FAILED (\S+)", text, re.M) == ["ops/neg/float32/typical", "ops/cat/float32/typical"]
    assert (
        text.index("FAILED ops/cat")
        < text.index("     10  aten::kernel0\n")
        < text.index("torchstone todo DIR")
    )
    assert "Cases: 1 passed, 503 failed (501 missing a kernel);" in text
    assert text.endswith("\nVerdict: not conformant: 2 cases wrong, 501 missing a kernel\n")
    whole = details.render(YOUNG, causes(YOUNG))
    assert all(f"1  aten::{name}\n" in whole for name in ("add.out in float16", "sum.out", "cat.out"))


def test_every_file_tells_them_apart_and_has_no_boilerplate(tmp_path, capsys):
    assert main(["report", stored(YOUNG, tmp_path / "a b"), "--out", str(tmp_path / "out")]) == 1
    assert f"next: torchstone todo '{tmp_path}/a b'\n" in capsys.readouterr().out
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert len(files) == 6
    assert not [name for name, text in files.items() if "Facebook" in text]
    kinds = [x.get("type") for x in ElementTree.fromstring(files.pop("junit.xml")).findall(".//failure")]
    assert (kinds.count("wrong"), kinds.count("missing")) == (2, 501)
    assert all("2 cases wrong, 501 missing a kernel" in text for text in files.values())
    found = msgspec.json.decode(files["summary.json"], type=summary_json.Summary)
    assert (found.exit_status, found.counts.wrong, found.counts.missing, len(found.causes)) == (1, 2, 501, 2)
    assert len(found.missing_kernels) + found.left_out["missing_kernels"] == 53
    assert found.relay.test_results == {"passed": 1, "failed": 503, "skipped": 0, "total": 504}
    rerun, todo = (parser().parse_args(x.command[1:]) for x in found.next)
    assert (rerun.cases, todo.results) == (["ops/neg/float32/typical"], tmp_path / "a b")


def test_someone_elses_summary_json_is_left_alone(tmp_path, capsys):
    (tmp_path / "summary.json").write_text('{\n  "format": 1\n}')
    main(["report", stored(YOUNG, tmp_path), "--out", str(tmp_path)])
    assert "summary.json is not Torchstone's" in capsys.readouterr().err
    assert json.loads((tmp_path / "summary.json").read_text()) == {"format": 1}


def test_reports_need_no_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; from torchstone.cli import main; exit(main())"
    command = [sys.executable, "-c", code, "report", stored(run(case("abs")), tmp_path), "--out", tmp_path]
    assert subprocess.run(command, cwd=Path(__file__).parents[2] / "python", check=False).returncode == 0
    assert '["abs",true]' in (tmp_path / "report.html").read_text()


def test_baseline_keeps_missing_kernels_apart(tmp_path, capsys):
    main(["baseline", stored(YOUNG, tmp_path)])
    out, err = capsys.readouterr()
    reasons = [x.reason for x in reader.parse(out.encode(), "out", names=False).waivers]
    assert [x.partition(":")[0] for x in reasons] == [
        "neg is wrong",
        "missing",
        "cat raises",
        *["missing"] * 51,
    ]
    assert out.index("cat raises") < out.index("# These are missing kernels") < out.index("kernel0")
    assert (err.startswith("2 causes;"), "501 cases with only missing kernels" in err) == (True, True)


def test_in_a_check_a_refusal_is_told_from_an_accident():
    kernel = Kernel("mine:softmax", like="softmax")
    refusal, absence = (msgspec.structs.replace(x, refusal=True) for x in (RAISES, absent("x")))
    records = case("softmax", refusal, axis="a"), case("softmax", absence, axis="b")
    accident = Failure("b", Symptom.RAISED, "IndexError: too many indices", "f(y)")
    found = run(*records, case("softmax", accident, axis="c", kernel_calls=7), kernel=kernel)
    text = printed(found)
    assert re.findall(r"^([A-Z]+) ops/\S+/(\w)", text, re.M) == [
        ("FAILED", "c"),
        ("REFUSED", "a"),
    ]
    assert ("Missing kernels" in text, text.endswith("1 case wrong, 2 refused\n")) == (False, True)
    pages = (
        text,
        markdown.render(found, []),
        junit.render(found),
        supported.render(found),
        str(as_json(found)),
    )
    assert all(kernel.lines()[0] in page and "called 7 times" in page for page in pages)
    rerun = parser().parse_args(shlex.split(re.search("rerun: torchstone (.*)", text)[1]))
    assert (rerun.command, rerun.function) == ("check", "mine:softmax")


MODELS = (
    call("good", "mm", cut_down=2),
    call("limited", "mm"),
    call("limited", "add", outcome="unclaimed", reason="no"),
    call("lacking", "mm", absent("mm")),
    call("mistaken", "mm", NAN),
    call("mistaken", "add", absent("add")),
)


@pytest.mark.parametrize(
    ("selection", "scope"),
    [
        ({}, "only a slice of the calls"),
        ({"suites": ("models",)}, "only a slice of the calls"),
        ({"level": Level.FULL}, "all calls"),
        ({"models": ("good",)}, "all calls"),
        ({"models": ("good",), "ops": ("mm",)}, "only the selected calls"),
        ({"level": Level.FULL, "not_run": 1}, "only the selected calls"),
    ],
)
def test_each_model_has_a_verdict_that_says_what_was_replayed(selection, scope):
    found = run(*MODELS, **selection)
    verdicts = {
        "mistaken": "wrong",
        "lacking": "missing kernels",
        "limited": "passes with limits",
        "good": "passes",
    }
    assert [(x["model"], x["verdict"]) for x in as_json(found)["models"]] == list(verdicts.items())
    for text in (printed(found), junit.render(found)):
        assert all(f"Model {name}: {verdict} ({scope}" in text for name, verdict in verdicts.items())
        assert "2 calls cut down" in text
    page = markdown.render(found, [])
    assert ("|`good`|passes|1 passed|2|" in page, scope in page) == (True, True)


def test_many_models_share_a_line_for_each_verdict():
    names = [f"architecture-{n}-decode" for n in range(24)]
    text = printed(run(*(call(name, "mm", cut_down=1) for name in names), call("odd", "mm", NAN)))
    assert "; 24 calls cut down):\n  wrong: odd\n  passes: " in text
    assert all(name in text for name in names)


def test_the_rerun_of_a_recorded_call_names_its_recording():
    rerun = as_json(run(*MODELS, models=("my model.json", "good")))["causes"][0]["rerun"]
    assert parser().parse_args(rerun[1:]).models == ["my model.json", "good"]


def test_a_run_that_met_its_time_limit_says_how_much_is_left():
    found = msgspec.structs.replace(run(case("abs"), time_limit=5), not_run=3, verdict=Verdict.PARTIAL)
    assert "what ran within the time limit conforms, with 0 declared limits; 3 of 4 cases not run" in printed(
        found
    )
    assert ElementTree.fromstring(junit.render(found)).get("errors") == "0"
    assert "3 cases did not run" in supported.render(found)


def test_the_table_of_operators_marks_only_a_clean_pass_as_one():
    found = run(
        case("a"),
        case("b", unclaimed={"out= is not claimed": 1}),
        case("c", fallbacks=["aten::c"]),
        *(case("d"), case("d", absent("d_backward"), suite="gradients")),
        *(case("e"), case("e", NAN, axis="values")),
        case("f", outcome="waived"),
        *(case("g"), case("g", outcome="waived", axis="values")),
        *(case("h", absent("h")), case("h", dtype="int64")),
        case("lacking", absent("lacking")),
        case("T", dtype="int8", outcome="unclaimed", reason="no"),
        level=Level.SMOKE,
    )
    text = supported.render(found)
    rows = "`a`|✓| `b`|(✓)| `c`|cpu| `d`|◐| `e`|✗| `f`|w| `g`|(✓)| `h`|○|✓"
    assert re.findall(r"^\|(`.*)\|$", text, re.M) == rows.split()
    assert "|Operator|`float32`|`int64`|" in text
    assert re.findall(r"</summary>\n\n(.*)", text) == ["`lacking`", "`T`", "`int8`"]
    assert ("**Partial:**" in text, "**Partial:**" in supported.render(run(case("a")))) == (True, False)


def test_a_broad_limit_of_each_kind_stands_beside_the_verdict():
    limits = [Limit("unclaimed", f"reason {n} " * 30, 1000 + n) for n in range(300)]
    limits += [Limit("waiver", "narrow", 1), Limit("waiver", "broad", 900), Limit("tolerance", "wide", 2)]
    text = printed(msgspec.structs.replace(YOUNG, limits=limits))
    assert "took effect: 1 tolerance, 300 unclaimed, 2 waivers\n" in text
    assert all(
        words in text for words in ("reason 299", "waiver: broad (900 cases)", "tolerance: wide (2 cases)")
    )


def test_an_hour_of_progress_in_a_log_leaves_room_for_the_summary(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    with progress.ProgressReport(90_000) as report:
        for second in range(3600):
            now[0] = second
            failure = NAN if second % 100 == 99 else absent("add")
            report.advance(case(f"nn.functional.op{second}", failure))
    text = capsys.readouterr().err
    assert len(text.encode()) < 4096 - MOST_BYTES - 50
    assert ("Could not run" in text, text.count("got nan")) == (False, 3)
    assert text.endswith("3,600 of 90,000 cases, 36 wrong, 3,564 missing, 3599 s\n")


TEXTS = st.builds(
    str.__mul__,
    st.text('a "\\\n\x1b\U0001f4a5é', min_size=1, max_size=3),
    st.sampled_from([1, 30, 700]),
)


@given(TEXTS, st.integers(3, 100))
def test_clipped_text_is_printable_and_fits(text, most):
    found = clip(text, most)
    assert (len(found.encode()) <= most, found.isprintable(), clip(found, most)) == (True, True, found)


@st.composite
def any_results(draw):
    text = draw(st.lists(TEXTS, min_size=4, max_size=4))
    many = st.sampled_from([0, 1, 3, 40])
    symptom = draw(st.sampled_from(Symptom))
    failure = Failure(text[0], symptom, text[1], text[2])
    told = draw(
        st.none() | st.just(Explanation(text[0], text[2], text[1], (text[3],) * 20, text[3], text[0]))
    )
    records = [case(f"{n}{text[3]}", failure, explanation=told, log=text[1]) for n in range(draw(many))]
    lacking = (Missing(f"{n}{text[2]}", text[0]) for n in range(draw(many)))
    records += [case(f"m{n}", absent("m"), missing=[x]) for n, x in enumerate(lacking)]
    records += [call(f"{n}{text[1]}", "mm", *[NAN, absent("mm")][n % 3 :]) for n in range(draw(many) * 3)]
    records += [case(f"u{n}", outcome="unclaimed", reason=f"{n}{text[0]}") for n in range(draw(many))]
    notes = {"fallbacks": [text[0]], "left_changed": [text[1]], "outcome": "unverified"}
    records += [case(f"v{n}", reason=f"{n}{text[2]}", **notes) for n in range(draw(many))]
    records += [case(f"c{n}", failure, suite="controls") for n in range(draw(many))]
    found = run(*records, kernel=draw(st.sampled_from([msgspec.UNSET, Kernel(text[0])])))
    contract = msgspec.structs.replace(found.contract, backend=text[1], imports=(text[2],))
    return msgspec.structs.replace(found, contract=contract, not_run=draw(many) * 10**6), text


@settings(
    max_examples=40,
)
@given(any_results(), st.booleans())
def test_the_summaries_fit_whatever_the_results(drawn, gives_up):
    results, text = drawn
    found, path, diagnosis = causes(results), Path(text[0]), text[3] if gives_up else None
    short = summarize(results, found, text[:1], diagnosis, location=path, pages=path)
    assert len(short.encode()) <= MOST_BYTES < 4096
    assert short.endswith(f"\nVerdict: {wording.verdict(results)}\n")
    assert ("\nCases: " in short, "\nIn full: " in short, wording.LIMITS in short) == (
        True,
        True,
        bool(results.limits),
    )
    assert bool(re.search("^(FAILED|REFUSED) ", short, re.M)) >= any(not x.is_missing for x in found)
    data = summary_json.render(results, found, path, text[:1], diagnosis).encode()
    assert len(data) <= summary_json.MOST_BYTES
    counts = msgspec.json.decode(data, type=summary_json.Summary).counts
    assert (
        counts.total == counts.passed + counts.failed + counts.unclaimed + counts.unverified + counts.not_run
    )


def test_on_cuda_what_is_new_comes_before_what_was_foreseen():
    keepdim = Failure("dim=None+keepdim=True", Symptom.SHAPE, "got shape [], expected [1, 1]", "f(x)")
    records = [
        case("aminmax", keepdim, axis="arguments"),
        case("argsort", NAN, dtype="bool"),
        case("tan", STRIDES),
    ]
    elsewhere = run(*records)
    on_cuda = msgspec.structs.replace(elsewhere, environment=elsewhere.environment | {"device": "cuda:0"})
    assert [(x.example.op, x.is_foreseen) for x in causes(on_cuda)] == [
        ("tan", False), ("argsort", True), ("aminmax", True),
    ]  # fmt: skip
    assert "New failures: 1 case, listed first.\nForeseen by" in printed(on_cuda)
    assert "Foreseen" not in printed(elsewhere)
