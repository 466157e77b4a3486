"""A fault that needs several things at once is found, named, scripted and run again by its id."""

import shlex

import pytest

SIM = "run --backend sim --import torchstone.sim -n 1"
MM = "ops/mm/float64/combinations"
COSH = "ops/cosh/float32/combinations"
WAIVER = '[[waivers]]\nids = ["{}"]\nsymptoms = ["value"]\nreason = "A known fault."\n'


def planted(overload, source):
    return f"import torchstone.sim\n{source}\ntorchstone.sim.substitute({overload!r}, wrong)\n"


LONG_AND_TRANSPOSED = planted(
    "mm",
    """
def wrong(a, b):
    result = torch.mm(a, b, out=torch.empty(a.shape[0], b.shape[1], dtype=a.dtype))
    return result + (a.shape[1] >= 70 and b.shape[1] > 1 and b.stride(0) < b.stride(1) and b.stride(0) > 0)
""",
)
#: Right on the data of every fixed call, which it has seen, and wrong on any other.
FITTED = """
from torchstone.operators import catalogue
from torchstone.operators.combinations import Combinations

calls = Combinations(catalogue()["cosh"], torch.float32).covering()
known = {call.operands[0].bits.tobytes() for call in calls}
kernel("cosh")(lambda x: true_cosh(x).float() + (x.resolve_neg().contiguous().numpy().tobytes() not in known))
"""


def shows_the_bug(torchstone, tmp_path, run, found):
    fails = torchstone.script(run.out / found["script"])
    (tmp_path / "planted.py").write_text("")
    return (fails, torchstone.script(run.out / found["script"])) == (1, 0)


def test_the_whole_conjunction_is_named(torchstone, tmp_path):
    run = torchstone(f"{SIM} --case {MM} --case ops/mm/float64/typical", backend=LONG_AND_TRANSPOSED)
    assert run.cases["ops/mm/float64/typical"]["outcome"] == "passed"
    found = run.cases[MM]["explanation"]
    size, layout = found["conditions"]
    assert size.startswith("from ")
    assert size.endswith("=70; 69 passes")
    assert layout == "only when the second operand is transposed"
    assert shows_the_bug(torchstone, tmp_path, run, found)


def test_a_missing_argument_can_be_a_condition(torchstone):
    source = """
def wrong(a, b):
    return torch.mm(a, b, out=torch.empty(a.shape[0], b.shape[1], dtype=a.dtype)) + 1
"""
    case = "ops/nn.functional.linear/float64/combinations"
    run = torchstone(f"{SIM} --case {case}:rows=33", backend=planted("mm", source))
    assert run.cases[case]["explanation"]["conditions"] == ["only with bias=False"]


PLACES = {
    "only while another device is current": "torchstone.sim.current_device()",
    "only on a side stream": "torchstone.sim.current_stream(0).stream_id",
}


@pytest.mark.parametrize(("condition", "current"), PLACES.items(), ids=PLACES)
def test_each_operator_runs_in_each_place(torchstone, tmp_path, condition, current):
    source = f"wrong = lambda x: true_cosh(x).float() + ({current} != 0)"
    run = torchstone(f"{SIM} --case {COSH}", backend=planted("cosh", source))
    found = run.cases[COSH]["explanation"]
    assert found["conditions"] == [condition]
    assert shows_the_bug(torchstone, tmp_path, run, found)


def test_a_kernel_on_the_default_stream_reads_too_early(torchstone):
    backend = """
    import torchstone.sim

    default = torch.accelerator.current_stream()

    def on_the_default_stream(x):
        with default:
            return torch.cosh(x, out=torch.empty_like(x))

    library.impl("cosh", on_the_default_stream, "PrivateUse1")
    """
    run = torchstone(f"{SIM} --case {COSH} --no-shrink", backend=backend)
    assert run.failures(COSH)
    assert all("place=side-stream" in name for name, _ in run.failures(COSH))


def test_a_backend_without_streams_loses_only_those_calls(torchstone):
    profile = "[capabilities]\nstreams = false\n"
    case = torchstone(f"{SIM} --case {COSH}", profile=profile).cases[COSH]
    assert case["outcome"] == "passed"
    assert 0 < case["unclaimed"]["the capability streams is not claimed"] < case["checks"] / 3


def test_exploring_finds_a_kernel_that_is_fitted_to_the_fixed_calls(torchstone, tmp_path):
    run = "run --backend cpu --profile none -n 1"
    assert torchstone(f"{run} --case {COSH}", backend=FITTED).status == 0
    explored = torchstone(f"{run} --case {COSH} --level smoke --explore 0.3s --seed 7", backend=FITTED)
    assert explored.status == 1
    assert "with --seed 7" in explored.stdout
    first = explored.failures(COSH)[0]
    assert "data=7-" in first[0]
    assert explored.cases[COSH]["explanation"]["script"]

    (rerun,) = (line for line in explored.stdout.splitlines() if "rerun:" in line)
    again = torchstone(shlex.join(shlex.split(rerun)[2:]))
    assert again.failures(COSH) == [first]
    assert torchstone(f"{run} --last-failed", backend=FITTED).failures(COSH) == [first]


def test_exploring_a_right_kernel_takes_a_new_seed_and_verifies(torchstone):
    runs = [
        torchstone(f"run --backend cpu --case {COSH} --level smoke --explore 0.1 -n 1").results for _ in "abc"
    ]
    assert len({run["contract"]["selection"]["explore"]["seed"] for run in runs}) > 1
    assert all(run["cases"][0]["explored"] and run["cases"][0]["outcome"] == "passed" for run in runs)
    assert torchstone("verify --partial torchstone-logs").status == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--explore 0", "not a positive duration"),
        ("--explore soon", "not a positive duration"),
        ("--explore 10s5m", "not a positive duration"),
        ("--explore 1m --seed -1", "not a whole number"),
        ("--seed 3", "--seed needs --explore"),
        ("--explore 1m --case ops/cosh/float32/typical", "--explore needs a whole `combinations` case"),
    ],
)
def test_a_mistaken_exploration_is_refused(torchstone, options, words):
    run = torchstone(f"run --backend cpu {options}")
    assert run.status == 2
    assert words in run.stderr


@pytest.mark.parametrize(
    ("subcase", "status"), [(":*layout0=*", 0), (":*", 0), (":gone=1", 0), (":plain", 1)], ids=str
)
def test_only_a_combination_that_is_named_in_full_makes_a_waiver_stale(torchstone, subcase, status):
    line = f"run --backend cpu --case {COSH}" + (":plain" if status else "")
    assert torchstone(line, profile=WAIVER.format(COSH + subcase)).status == status


def test_coverage_has_the_share_of_pairs_and_triples(torchstone):
    last = torchstone(f"coverage --backend cpu --case {COSH} -n 1").stdout.splitlines()[-1]
    assert last.startswith("Combinations in ops, others: ")
    assert "pairs (100%)" in last
    assert "triples (100%)" not in last


def test_errors_on_a_side_stream_stay_with_their_call(torchstone):
    backend = """
    import torchstone.sim

    def refuse(x, out):
        raise RuntimeError("deferred")

    def twice(x):
        if torchstone.sim.current_stream(0).stream_id:
            for _ in range(3):
                torch.sinh(x, out=torch.empty_like(x))
        return torch.cosh(x, out=torch.empty_like(x))

    torchstone.sim.substitute("sinh.out", refuse)
    library.impl("cosh", twice, "PrivateUse1")
    """
    run = torchstone(
        f"{SIM} --case {COSH} --case 'ops/{{log2,tan}}/*/combinations' --no-shrink", backend=backend
    )
    assert [case["id"] for case in run.cases.values() if case["outcome"] == "failed"] == [COSH]


def test_the_caller_or_the_kernel_may_change_a_tensor_whose_kernel_waits(torchstone):
    cases = "'ops/{squeeze,nn.functional.pad.replicate_negative}/float32/combinations:*side-stream*'"
    assert torchstone(f"{SIM} --case {cases}").status == 0
