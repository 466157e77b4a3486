"""The campaign's bookkeeping and its faults' own code. `checks/campaign` itself tries the faults."""

import math
import random

import pytest
import torch
from faults import scripts, table
from faults.campaign import Journal, conjunction_to_try, could_match
from faults.conjunction import damage, facts
from faults.conjunction.mechanism import description
from faults.conjunction.targets import SLOTS
from faults.kernel import Kernel, tensors_in
from faults.registry import declared, named
from faults.trial import operators


def trial(group, **changes):
    failed = None if group == "legal" else "a case"
    return {
        "group": group,
        "kind": "k",
        "witness": {"op": "add"},
        "failed": failed,
        "samples": False,
    } | changes


def test_a_journal_resumes_and_does_a_cut_line_again(tmp_path):
    path = tmp_path / "trials.jsonl"
    path.write_text('["kept", 7]\n["cut", 1')
    tasks = {"kept": -1, "cut": -2, "new": -3}
    assert Journal(path).complete(abs, tasks, 1) == {"kept": 7, "cut": 2, "new": 3}
    assert Journal(path).done == {"kept": 7, "cut": 2, "new": 3}


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        (trial("written", failed=None), "it survives"),
        (trial("written", witness=False), "shows no change"),
        (trial("legal", failed="a case"), "false alarm in a case"),
        (trial("legal", undeclared=None), "without being declared"),
    ],
)
def test_each_problem_is_named(result, problem):
    (found,) = table.problems({"right": trial("written"), "legal": trial("legal"), "wrong": result})
    assert found.startswith("wrong: ")
    assert problem in found


@pytest.mark.parametrize(("survivors", "problems"), [(2, 0), (3, 1)])
def test_two_generated_faults_in_a_hundred_may_survive_and_are_listed(survivors, problems):
    results = {f"f{n}": trial("generated", failed=n >= survivors) for n in range(100)}
    lines = list(table.lines(results))
    assert len(list(table.problems(results))) == problems
    assert f"| **All** | 100 | {100 - survivors} ({100 - survivors}.0%) | 0 (0.0%) |" in lines
    assert sum(line.startswith("Survivor: ") for line in lines) == survivors


def test_a_tolerated_fault_may_survive_and_is_listed():
    results = {"cast": trial("written", failed=None, tolerated="it is undefined")}
    assert not list(table.problems(results))
    assert "Survivor: cast, since it is undefined" in table.lines(results)


def test_an_empty_campaign_fails():
    assert list(table.problems({})) == ["no fault is selected"]


@pytest.mark.parametrize(("count", "survivors", "problems"), [(300, 30, 0), (300, 31, 1), (20, 20, 0)])
def test_conjunctions_have_their_own_row_and_target(count, survivors, problems):
    witness = {"description": "what it does"}
    results = {f"c{n}": trial("conjunction", failed=n >= survivors, witness=witness) for n in range(count)}
    results["other"] = trial("generated")
    lines = list(table.lines(results))
    assert len(list(table.problems(results))) == problems
    assert "| **All** | 1 | 1 (100.0%) | 0 (0.0%) |" in lines
    assert any(line.startswith(f"| `conjunction` | {count} | {count - survivors} (") for line in lines)
    assert sum(line.endswith("what it does") for line in lines) == survivors


def test_faults_are_searched_for_only_if_a_pattern_could_match_them():
    assert all(could_match("conjunction/mm/", p) for p in ([], ["*16*"], ["conj*"], ["conjunction/mm/a*"]))
    assert not any(could_match("conjunction/mm/", [p]) for p in ("public_reports/*", "conjunction/bmm/*"))


def test_every_public_report_has_its_own_address():
    addresses = [fault.report for fault in declared().values() if fault.kind == "public_reports"]
    assert all(addresses)
    assert len(set(addresses)) == len(addresses) >= 35


def test_a_set_of_conjunctions_is_large_enough_to_judge_and_names_real_operators():
    assert len(SLOTS) >= table.FEWEST_CONJUNCTIONS
    assert all(operators(target.ops) for target in set(SLOTS.values()))


LINEAR = "conjunction/linear/!has(bias)&input.ndim>=3&input.size(-1)>=315&is_16_bit(type)/zeroed:row:50:0"


def linear(*shape, dtype=torch.float16, bias=None):
    return Kernel("linear", (torch.ones(shape, dtype=dtype), torch.ones(2, shape[-1], dtype=dtype), bias), {})


def test_a_conjunction_is_made_from_its_name_and_needs_each_fact():
    fault = named(LINEAR)
    assert fault.when(linear(2, 2, 315))
    assert fault.effect(linear(2, 2, 315))[..., 0].tolist() == [[315, 315], [0, 315]]
    assert not fault.when(linear(2, 2, 314))
    assert not fault.when(linear(2, 315))
    assert not fault.when(linear(2, 2, 315, dtype=torch.float32))
    assert not fault.when(linear(2, 2, 315, bias=torch.ones(2).half()))
    assert "when not has(bias) and input.ndim>=3 and" in description(LINEAR)


def test_a_quick_trial_leaves_out_the_dtypes_that_the_facts_exclude():
    found = {"name": LINEAR, "dtype": "float16", "backward": False, "ops": ["nn.functional.linear"]}
    assert set(conjunction_to_try(found, thorough=False).dtypes) == {"float16", "bfloat16"}
    assert conjunction_to_try(found, thorough=True).dtypes == ()


def test_drawn_facts_hold_and_do_not_repeat_each_other():
    k = Kernel("mm", (torch.ones(48, 96), torch.ones(200, 96).t()), {})
    for seed in range(200):
        rng = random.Random(seed)
        trigger = facts.conjoined(rng, facts.true_of(rng, k))
        assert 2 <= len(trigger) <= 4
        assert facts.all_hold(trigger, k)
        assert (
            sum(text.startswith(("self.size(-1)>", "mat2.size(0)>", "self.numel")) for text in trigger) <= 1
        )
        assert not {"is_transposed(mat2)", "!mat2.is_contiguous()"} <= set(trigger)


@pytest.mark.parametrize(
    ("region", "wrong"),
    [("tail:8", 8), ("row-tails:32", 960), ("tile:50", 256), ("row:99", 40), ("batch:0", 1600)],
)
def test_damage_is_local(region, wrong):
    effect = damage.effect_named(f"zeroed:{region}:0")
    assert (effect(Kernel("neg", (torch.ones(3, 40, 40),), {})) == 0).sum() == wrong
    assert effect(Kernel("neg", (torch.ones(()),), {})) == 0


def large_calls(t):
    """A deviation, a kernel and its arguments. `t` makes an operand."""
    x, free = t(3, 301, 5), torch.empty(0, dtype=t(1).dtype)
    query, mask = t(2, 4, 3, 8), torch.rand(2, 1, 3, 301) < torch.tensor([[0.0], [0.02], [0.9]])
    yield "tiled/mm", "mm", (t(5, 1301), t(1301, 1)), {}
    yield "tiled/mm", "bmm", (t(2, 5, 70), t(1, 70, 3).expand(2, 70, 3)), {}
    yield "tiled/addmm", "addmm", (t(3), t(5, 99), t(99, 3)), {"alpha": -2, "beta": 0.5}
    yield "tiled/baddbmm", "baddbmm", (t(1) * math.nan, t(2, 5, 99), t(2, 99, 3)), {"beta": 0}
    yield "tiled/linear", "linear", (t(2, 1, 3, 99), t(4, 99), t(4)), {}
    yield "tiled/linear", "linear", (t(99), t(99)), {}
    for rank, channels in ((1, 24), (2, 8), (3, 3)):
        operands = t(2, 2 * channels, *[7] * rank), t(6, channels, *[3] * rank), t(6)
        yield (
            "tiled/convolution-as-implicit-gemm",
            "convolution",
            (*operands, [2], [0], [2], False, [0], 2),
            {},
        )
    for name in ("tiled/flash-attention", "tiled/flash-attention-split-keys"):
        attention = name, "scaled_dot_product_attention"
        yield *attention, (query, t(2, 2, 301, 8), t(2, 2, 301, 5), mask), {"enable_gqa": True}
        yield *attention, (query, t(1, 301, 8), t(301, 8), t(301)), {"scale": -0.3}
        yield *attention, (t(99, 8), t(65, 8), t(65, 8)), {"is_causal": True}
    for dims in ([1], [-2, 0], None):
        yield "blocked/sum-in-two-levels", "sum.IntList_out", (x, dims), {"out": free.clone()}
        yield "blocked/mean-in-two-levels", "mean.out", (x, dims, True), {"out": free.clone()}
        yield (
            "blocked/vector-norm-in-two-levels",
            "linalg_vector_norm.out",
            (x, 2, dims),
            {"out": free.clone()},
        )
        yield "blocked/variance-by-welford", "var.correction", (x, dims), {}
        yield "blocked/variance-by-welford", "std_mean.correction", (x, dims), {"correction": 0}
    yield "blocked/layer-norm-by-welford", "native_layer_norm", (x, [301, 5], t(301, 5), None, 1e-5), {}
    group = t(2, 4, 199).contiguous(), None, t(4).contiguous(), 2, 4, 199, 2, 1e-5
    yield "blocked/group-norm-by-welford", "native_group_norm", group, {}
    yield (
        "blocked/batch-norm-by-welford",
        "native_batch_norm",
        (x.mT, t(5), t(5), None, None, True, 0.1, 1e-5),
        {},
    )
    masked = x.index_fill(1, torch.arange(200), -math.inf)
    for operand in (x, masked, masked.index_fill(0, torch.tensor(1), -math.inf), x.where(x < 2.9, math.nan)):
        yield "blocked/online-softmax", "_softmax", (operand, 1, False), {}
        yield "blocked/online-log-softmax", "_log_softmax", (operand, -2, False), {}
        yield "blocked/cumsum-in-blocks", "cumsum.out", (operand, 1), {"out": free.clone()}
        yield "blocked/logcumsumexp-in-blocks", "_logcumsumexp", (operand, 1), {}
    yield "blocked/cumsum-in-blocks", "cumsum.out", (t(70000), 0), {"out": free.clone()}


def test_the_deviations_at_large_sizes_compute_what_the_cpu_does():
    """In float64, where their other order hardly shows. The campaign would hide an error in their code."""
    torch.manual_seed(0)

    def transposed(*shape):
        return torch.randn(shape[::-1], dtype=torch.float64).permute(*reversed(range(len(shape))))

    for name, overload, args, kwargs in large_calls(transposed):
        fault, k = declared()[name], Kernel(overload, args, kwargs)
        wanted = [y.clone() for y in tensors_in(k.compute())]
        assert fault.when(k), name
        torch.testing.assert_close(tensors_in(fault.effect(k)), wanted, equal_nan=True, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "overload", "options"),
    [
        ("sort-with-network-ties", "sort.stable", {"stable": False, "dim": 0, "descending": True}),
        ("topk-by-selection", "topk", {"k": 50, "dim": 0}),
    ],
)
def test_the_deviations_in_sorting_change_only_the_order_of_ties(name, overload, options):
    x = (torch.arange(900.0) % 7).view(3, 300).t()
    k = Kernel(overload, (x,), options)
    wanted, usual = k.compute()
    values, indices = declared()[f"blocked/{name}"].effect(k)
    assert values.equal(wanted)
    assert x.gather(0, indices).equal(values)
    assert indices.sort(0).values.diff(dim=0).all()
    assert not indices.equal(usual)


def test_scripts_are_measured_on_written_faults_that_a_case_looks_for():
    whole, some = scripts.chosen((), 1), scripts.chosen((), 2)
    assert not [f.name for f in whole if f.name.startswith("compilers_") or f.tolerated or f.legal]
    assert {f.level for f in whole} == {"standard", "full"}
    assert {f.level for f in some} == {"standard"}
