"""Exit statuses, selection and the output directory."""

import subprocess
import sys
from pathlib import Path

import pytest

COSH = "run --backend cpu --op cosh --level smoke -n 1"


def test_a_right_kernel_passes_and_the_verdict_is_partial(torchstone):
    run = torchstone(COSH)
    assert run.status == 0
    assert (run.results["format"], run.results["verdict"]) == (1, "partial")
    case = run.cases["ops/cosh/float32/typical"]
    error, bound = case.pop("ulp")
    assert 0 < error <= bound == 5
    assert case | {"checks": 1} == {
        "id": "ops/cosh/float32/typical",
        "suite": "ops",
        "op": "cosh",
        "dtype": "float32",
        "outcome": "passed",
        "oracle": "independent",
        "checks": 1,
    }
    assert run.results["counts"]["passed"] == len(run.cases)
    assert {control["outcome"] for control in run.results["controls"]} == {"passed"}
    assert sorted(path.name for path in run.out.iterdir()) == [
        "details.txt",
        "junit.xml",
        "logs",
        "report.html",
        "results.json",
        "summary.json",
        "summary.md",
        "summary.txt",
        "supported.md",
    ]


@pytest.mark.parametrize("replace", ['kernel("cosh")({})', "torch.cosh = {}"])
def test_a_cosh_that_returns_42_fails(torchstone, replace):
    run = torchstone(COSH, backend=replace.format("lambda x: torch.full_like(x, 42)"))
    assert (run.status, run.results["verdict"]) == (1, "not-conformant")
    assert run.failures("ops/cosh/float32/typical")[0][1] == "value"
    assert "got 42" in run.stdout
    assert "--import planted --case ops/cosh/float32/typical" in run.stdout


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--backend nonesuch", 3, "unknown backend 'nonesuch'"),
        ("--backend cuda", 3, "unavailable"),
        ("--backend privateuseone", 3, "unavailable"),
        ("--backend meta", 3, "computes no values"),
        ("--backend cpu:3", 3, "no device 3"),
        ("--backend cpu --import no_such_module", 3, "cannot import 'no_such_module'"),
        ("--backend cpu --case 'ops/nothing/*'", 3, "no case is selected"),
        ("--backend cpu --op gcd --dtype float32", 3, "no case is selected"),
        ("--backend cpu --case ops/cosh/float32/large", 3, "try --level full"),
        ("--backend cpu --case ops/cosh/float32/values:nothing", 3, ""),
        ("--backend cpu --op coshh", 2, "did you mean 'cosh'"),
        ("--backend cpu --dtype flaot32", 2, "'float32'"),
        ("--backend cpu --suite opz", 2, "did you mean 'ops'"),
        ("--backend cpu --case 'ops/{a'", 2, "braces"),
        ("--backend cpu --shard 0/2", 2, "I from 1 to N"),
        ("--backend cpu -n 0", 2, "from 1"),
        ("--backend cpu --profile missing.toml", 2, "cannot read the profile"),
        ("--backend cpu --out /dev/null/x", 2, "cannot write"),
    ],
)
def test_refusals(torchstone, options, status, words):
    run = torchstone(f"run {options}")
    assert run.status == status
    assert words in run.stderr
    assert "Traceback" not in run.stderr


def test_a_run_of_unclaimed_cases_verifies_nothing(torchstone):
    run = torchstone(f"{COSH} --dtype float64", profile='dtypes = ["float32"]')
    assert (run.status, run.results["verdict"]) == (3, "unverified")
    assert {case["reason"] for case in run.cases.values()} == {"float64 is not claimed"}


def test_results_do_not_depend_on_workers_or_shards(torchstone):
    line = "run --backend cpu --profile none --op sinh --dtype bf16 --dtype float32"
    one, two = (torchstone(f"{line} -n {n} --out {n}", out=str(n)) for n in (1, 2))
    assert (one.out / "results.json").read_bytes() == (two.out / "results.json").read_bytes()
    shards = [torchstone(f"{line} --shard {n}/3 --out s{n}", out=f"s{n}").cases for n in (1, 2, 3)]
    assert sum(map(len, shards)) == len(one.cases)
    assert shards[0] | shards[1] | shards[2] == one.cases


def test_one_subcase_can_be_selected(torchstone):
    run = torchstone("run --backend cpu --case 'ops/cosh/float32/values:{nan,inf}'")
    assert [case["checks"] for case in run.cases.values()] == [2]


def test_an_old_verdict_does_not_outlive_a_refused_run_and_other_files_stay(torchstone):
    first = torchstone(COSH)
    green = (first.out / "results.json").read_bytes()
    (first.out / "logs" / "mine.log").write_text("mine")
    assert torchstone("run --backend cpu --op coshh").status == 2
    assert (first.out / "results.json").read_bytes() == green
    assert torchstone("run --backend nonesuch").status == 3
    assert not (first.out / "results.json").exists()
    assert (first.out / "previous.json").read_bytes() == green
    assert (first.out / "logs" / "mine.log").read_text() == "mine"


def test_a_foreign_results_file_is_not_overwritten(torchstone, tmp_path):
    (tmp_path / "results.json").write_text('{"accuracy": 0.9}')
    assert torchstone(f"{COSH} --out .").status == 2
    assert (tmp_path / "results.json").read_text() == '{"accuracy": 0.9}'


def test_list_gives_reasons(torchstone):
    run = torchstone("list --backend cpu --op cosh --op jiterator_unary", profile='dtypes = ["fp32"]')
    lines = run.stdout.splitlines()
    assert "ops/cosh/float32/values\truns" in lines
    assert "ops/cosh/int8/values\tunclaimed\tint8 is not claimed" in lines
    assert any(line.startswith("jiterator_unary\tabsent\t") for line in lines)


def test_list_gives_limitations(torchstone):
    lines = torchstone("list --backend cpu --op _foreach_add").stdout.splitlines()
    gaps = {word: reason for name, word, *reason in (x.split("\t") for x in lines) if name == "_foreach_add"}
    assert gaps["without-method"] == ["a list has no methods"]
    assert gaps["without-samples"][0].startswith("except in int64, float32, complex64: ")
    assert gaps["fewer-inplace"][0].startswith("writes to lazy views: ")
    assert {x.split("/")[2] for x in lines if x.endswith("/samples\truns")} == {
        "int64",
        "float32",
        "complex64",
    }


@pytest.mark.parametrize(("hardware", "suites"), [("cuda", {"nvidia"}), ("ACCELERATOR GENERIC", {"runtime"})])
def test_suites_have_pytorchs_classification(torchstone, hardware, suites):
    run = torchstone(f"list --backend cuda --suite nvidia --suite runtime --hw-classification {hardware}")
    assert {line.partition("/")[0] for line in run.stdout.splitlines() if "/" in line.split()[0]} == suites


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('suite = "opz"', "profile.toml:3: unknown suite 'opz'; did you mean 'ops'"),
        ('tests = ["sizez"]', "profile.toml:3: unknown test 'sizez'; did you mean 'sizes'"),
        ('operators = ["gcd"]\ndtypes = ["half"]', "profile.toml:2: this exclusion matches no case"),
    ],
)
def test_an_exclusion_of_nothing_is_refused(torchstone, keys, words):
    run = torchstone(COSH, profile=f'format = 1\n[[exclusions]]\n{keys}\nreason = "why"')
    assert (run.status, words in run.stderr) == (2, True), run.stderr


def test_a_profile_can_name_the_backend_but_not_another(torchstone):
    line, profile = "run --case ops/cosh/int8/typical", 'device = "cpu"'
    assert "name the device with --backend" in torchstone(line).stderr
    assert "is for 'cpu'" in torchstone(f"{line} --backend sim", profile=profile).stderr
    assert torchstone(line, profile=profile).status == 0


def test_coverage_tells_reached_from_unreached(torchstone):
    run = torchstone("coverage --backend cpu --case ops/cosh/float32/typical")
    assert "aten::sinh\tnot reached\tCore ATen" in run.stdout.splitlines()
    assert "Core ATen: 1 of " in run.stdout


def test_help_and_the_commands_that_read_results_do_not_import_torch():
    code = "from torchstone.cli.commands import baseline, diff, merge, report, schema; "
    code += "import sys, torchstone.cli as c; c.parser().format_help(); sys.exit('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3] / "python").returncode == 0
    )
