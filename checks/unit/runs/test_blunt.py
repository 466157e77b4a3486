"""A subcase that a wrong result would pass is compared, and is counted as unverified if it agrees."""

from torchstone.accuracy.sharpness import Why

#: With a diagonal of ones, elements of 2^20 leave nothing of the solution.
SOLVE = "ops/linalg.solve_triangular/float32/values"
ILL_CONDITIONED = f"{SOLVE}:scale=2^20_*unitriangular=True"


def test_blunt_subcases_are_counted_and_their_cases_pass(torchstone):
    reasons = {
        SOLVE: Why.CANCELS,
        "ops/empty/float32/typical": Why.UNSPECIFIED,
        "ops/randn/float32/typical": Why.RANDOM,
        "ops/linalg.eigvals/float32/sizes": Why.NOT_UNIQUE,
        "ops/linalg.qr/float32/typical": None,
        "ops/cosh/float32/typical": None,
    }
    run = torchstone("run -n 1 --backend cpu " + " ".join(f"--case {case}" for case in reasons))
    assert run.status == 0
    for case, why in reasons.items():
        record = run.cases[case]
        assert (record["outcome"], list(record.get("unverified", {}))) == ("passed", [why] if why else [])


def test_a_blunt_subcase_verifies_nothing_and_can_still_fail(torchstone):
    line = f"run -n 1 --backend cpu --no-shrink --case '{ILL_CONDITIONED}'"
    run = torchstone(line)
    record = run.cases[SOLVE]
    assert (run.status, record["outcome"], record["checks"]) == (3, "unverified", 0)
    assert record["reason"] == Why.CANCELS

    backend = 'kernel("linalg_solve_triangular")(lambda a, b, **options: torch.full_like(b, torch.nan))'
    run = torchstone(line, backend=backend)
    assert (run.status, run.cases[SOLVE]["outcome"]) == (1, "failed")
    assert "unverified" not in run.cases[SOLVE]
