"""`todo` ranks by all that a case needs, for a run or a model, and from older results too."""

import shlex
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.cli import main
from torchstone.cli.arguments import parser
from torchstone.cli.case_needs import Need, ranked
from torchstone.cli.commands import todo as command
from torchstone.core import absence
from torchstone.core.results import Failure, Missing, Record, Selection, encode
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.reports import loading
from torchstone.reports.assembly import assemble

STORED = loading.load(Path(__file__).parent / "stored" / "a134709" / "results.json")
MODEL = "llama-tiny.infer"


def raised(text, subcase="a"):
    return Failure(subcase, Symptom.RAISED, f"NotImplementedError: {text}")


def absent(name, subcase="a", key="young"):
    return raised(f"Could not run 'aten::{name}' with arguments from the '{key}' backend.", subcase)


def case(op, *failures, needs=(), checks=0, dtype="float32", suite="ops", axis="typical", **rest):
    missing = [x if isinstance(x, Missing) else Missing(f"aten::{x}") for x in needs]
    outcome = rest.pop("outcome", Outcome.FAILED if failures else Outcome.PASSED)
    rest |= {"failures": list(failures), "missing": missing}
    return Record(f"{suite}/{op}/{dtype}/{axis}", suite, op, dtype, outcome, None, checks, **rest)


@pytest.fixture
def todo(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(command, "import_torch", lambda: None)  # it changes the process

    def run(*records, options=(), status=0, imports=("young",), **selection):
        contract = msgspec.structs.replace(
            STORED.contract, selection=Selection(**selection), imports=imports, profile={"format": 1}
        )
        results = assemble(contract, STORED.environment, [*STORED.controls, *records])
        (tmp_path / "results.json").write_bytes(encode(results))
        assert main(["todo", str(tmp_path), *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def steps(text):
    return [line.partition(" ")[2] for line in text.splitlines() if line[:1].isdigit()]


def names(text):
    return {step.partition(": unlocks")[0].removeprefix("aten::") for step in steps(text)}


@settings(max_examples=50)
@given(st.lists(st.sets(st.sampled_from("abcdef").map(Need), min_size=1), max_size=12))
def test_a_case_is_unlocked_by_the_last_thing_that_it_needs(needs):
    cases, met = {str(number): each for number, each in enumerate(needs)}, set()
    for step in ranked(cases):
        shares = {x: sum(1 / len(y - met) for y in needs if x in y) for x in set().union(*needs) - met}
        assert shares[step.need] == pytest.approx(max(shares.values()))
        met.add(step.need)
        assert step.unlocks == [key for key, each in cases.items() if step.need in each and each <= met]
    assert met == set().union(*needs)


def test_the_first_kernel_to_raise_is_not_the_first_to_write(todo):
    text = todo(
        *(case(op, absent("flip"), needs=["flip", "roll", "tril.out"]) for op in ("rot90", "fliplr")),
        case("cos", absent("cos.out"), needs=["cos.out"]),
        case("sin", absent("sin.out"), needs=["sin.out", Missing("", "float64")], dtype="float64"),
        case("exp", Failure("a", Symptom.VALUE, "got 1, expected 2")),
    )
    assert steps(text)[:4] == [
        "aten::cos.out: unlocks 1, needed by 1",
        "aten::flip: unlocks 0, needed by 2",
        "aten::roll: unlocks 0, needed by 2",
        "aten::tril.out: unlocks 2, needed by 2",
    ]
    assert "   aten::cos.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)\n" in text
    assert ["float64", "0", "1"] in [line.split() for line in text.splitlines()]
    assert "Wrong, which no new kernel mends: 1 case" in text
    assert "only the first kernel" not in text


def test_its_commands_parse_and_keep_text_as_text(todo):
    records = [case("cos", absent("cos.out"), needs=["cos.out"]), case("sin", raised("no\x1b[2J sines"))]
    text = todo(*records, imports=("a b;c",), options=["--profile", "my $profile"])
    line = next(line for line in text.splitlines() if "ops/cos" in line)
    parsed = parser().parse_args(shlex.split(line.partition("torchstone ")[2]))
    assert (parsed.imports, parsed.profile, parsed.cases) == (["a b;c"], "my $profile", [records[0].id])
    assert '"no\\x1b[2J sines"' in names(text)


def test_it_is_short_unless_asked(todo):
    records = [case(f"op{n}", absent(f"kernel{n}"), needs=[f"kernel{n}"]) for n in range(500)]
    assert len(todo(*records)) < 4096
    assert len(steps(todo(*records, options=["--all"]))) == 500


def test_older_results_give_what_their_errors_name(todo):
    text = todo(case("cos", absent("cos.out")), case("mm", absent("mm", key="SparsePrivateUse1")))
    assert names(text) == {"cos.out", "mm for SparsePrivateUse1"}
    assert "only the first kernel" in text


def test_in_older_results_a_refused_dtype_is_one_in_which_nothing_ran(todo):
    text = todo(
        case("neg", raised("there is no torch.float64"), dtype="float64"),
        case("mm", raised("mm has no float16"), dtype="float16"),
        case("neg", checks=1, dtype="float16"),
    )
    assert names(text) == {'"mm has no float16"'}
    assert ["float64", "1", "1"] in [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("rehearsed", [True, False])
def test_a_model_needs_what_lies_beneath_its_own_calls(todo, rehearsed):
    def lacking(op, name, subcase="a", checks=0):
        return case(op, absent(name, subcase), needs=[name] * rehearsed, checks=checks)

    text = todo(
        lacking("cos", "cos.out"),
        lacking("isneginf", "isneginf.out"),  # in attention
        lacking("mul", "mul.out", "a@out", checks=3),  # it has mul.Tensor
        lacking("flip", "flip"),
        case("neg", checks=1),
        options=["--model", MODEL],
    )
    assert names(text) == {"cos.out", "isneginf.out"}
    assert f"--model {MODEL} --case models/cos/float32/{MODEL}\n" in text
    assert "The run says nothing about" in text
    assert "An estimate: the run did not replay 24 cases" in text


def test_a_model_needs_its_dtypes_and_the_kernels_that_are_optional_elsewhere(todo):
    text = todo(
        case("aten.silu_backward", outcome=Outcome.UNVERIFIED, unverified={absence.NO_KERNEL: 2}),
        case("neg", raised("no bfloat16"), needs=[Missing("", "bfloat16")], dtype="bfloat16"),
        case("aten.embedding_dense_backward", outcome=Outcome.UNVERIFIED, unverified={absence.NO_KERNEL: 2}),
        options=["--model", "llama-3-8b.train"],
    )
    assert steps(text)[0].startswith("bfloat16 tensors")
    assert "embedding_dense_backward" in names(text)


def test_what_the_profile_leaves_out_is_not_called_done(todo):
    text = todo(case("cos", suite="models", axis=MODEL, outcome=Outcome.UNCLAIMED), models=(MODEL,))
    assert "the profile does not claim them: 1 case (cos in float32)" in text


def test_an_unknown_model_is_refused(todo):
    assert "did you mean 'llama-tiny.infer'" in todo(options=["--model", "llama-tiny"], status=2)
