"""`baseline --bind` makes any run, red or green, into a strict gate for its machine."""

import tomllib

import pytest

RUN = "run --backend sim -n 1 --no-shrink --case 'ops/{cosh/float32/typical,sinh/bfloat16/every-value}'"
PROFILE = """
    inherit_waivers = "cpu"
    strict_waivers = false
    memory_limit = "2 GiB"
    exclusions = [{ operators = ["tan"], reason = 'not "yet"' }]
    capabilities = { sparse = false }

    [[waivers]]
    ids = ["ops/{cosh,sinh}/*:*"]
    symptoms = ["raised"]
    reason = "It never happens."
    unconfirmed = true
"""


def backend(error, name="model A"):
    return f"""
        import torchstone.sim

        torch.sim.get_device_name = lambda index: "{name}"
        torchstone.sim.substitute("cosh", lambda x: true_cosh(x).to(x.dtype) + {error})
    """


def test_the_bound_profile_accepts_that_run_and_no_change_from_it(torchstone):
    assert torchstone(RUN, backend=backend(1), profile=PROFILE).status == 1
    text = torchstone("baseline --bind torchstone-logs").stdout
    bound = tomllib.loads(text)
    assert bound["environments"]["builder"]["device_name"] == "model A"
    assert (bound["memory_limit"], bound["exclusions"][0]["reason"]) == ("2 GiB", 'not "yet"')
    assert bound.keys().isdisjoint({"inherit_waivers", "strict_waivers"})
    assert "never happens" not in text
    assert not any("*" in pattern for waiver in bound["waivers"] for pattern in waiver["ids"])

    same = torchstone(RUN, backend=backend(1), profile=text)
    assert (same.status, same.results["contract"]["strict_waivers"]) == (0, True)
    assert same.results["counts"]["waived"] == 2
    assert torchstone(RUN, backend=backend(9), profile=text).status == 1
    mended = torchstone(RUN, backend=backend(0), profile=text)
    assert {symptom for _, symptom in mended.failures("ops/cosh/float32/typical")} == {"stale-waiver"}
    assert torchstone(RUN, backend=backend(0, "model B"), profile=text).status == 0


def test_a_run_that_ended_early_is_refused(torchstone):
    assert torchstone(f"{RUN} -x", backend=backend(1)).results["not_run"]
    refusal = torchstone("baseline --bind torchstone-logs")
    assert (refusal.status, refusal.stdout, "did not reach its end" in refusal.stderr) == (2, "", True)


@pytest.mark.parametrize(("strict", "status"), [("true", 1), ("false", 0)])
def test_a_profile_may_let_its_waived_subcases_pass(torchstone, strict, status):
    ids = ["ops/cosh/float32/typical:*", "ops/sinh/float32/typical:*"]
    waiver = f"[[waivers]]\nids = {ids}\nsymptoms = ['value']\nreason = 'x'"
    line = "run --backend cpu -n 1 --case ops/{cosh,sinh}/float32/typical"
    wrong = "kernel('sinh')(lambda x: x * 0 + 42)"
    run = torchstone(line, backend=wrong, profile=f"strict_waivers = {strict}\n{waiver}")
    assert run.status == status
    assert ("sets strict_waivers = false" in run.stdout) == (strict == "false")


def test_a_bound_run_is_resumed_only_on_the_same_device(torchstone):
    profile = '[environments.builder]\ndevice_name = "model A"'
    torchstone(f"{RUN} -x", backend=backend(1), profile=profile)
    other = torchstone(f"{RUN} --resume", backend=backend(1, "model B"), profile=profile)
    assert (other.status, "it had another device_name" in other.stderr) == (2, True)
    whole = torchstone(f"{RUN} --resume", backend=backend(1), profile=profile)
    assert "1 case carried over" in whole.stdout
    assert (whole.results["not_run"], whole.results["contract"]["strict_waivers"]) == (0, True)
