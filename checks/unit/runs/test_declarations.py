"""What a profile's waivers and other declarations do to a run."""

import pytest

CASE = "ops/cosh/float64/values"
RUN = f"run --backend cpu --case {CASE} -n 1"

LOSES_NAN = """
    kernel("cosh")(lambda x: torch.where(x != x, 1.0, true_cosh(x.contiguous()[:, None].expand(-1, 2)[:, 0])))
"""


def waiver(subcases="nan{,@strided}", symptom="finite", case=CASE, extra=""):
    return f"""
        [[waivers]]
        ids = ["{case}:{subcases}"]
        symptoms = ["{symptom}"]
        reason = "NaN is lost"
        {extra}
    """


def run_nan_and_inf(torchstone, **files):
    return torchstone(f"run --backend cpu --case '{CASE}:{{nan,inf}}*' -n 1", **files)


def test_a_waived_failure_stands_beside_the_verdict(torchstone):
    run = run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=waiver())
    assert (run.status, run.cases[CASE]["outcome"]) == (0, "waived")
    assert run.results["limits"] == [{"kind": "waiver", "text": "NaN is lost", "cases": 1}]
    assert "NaN is lost" in run.stdout


@pytest.mark.parametrize(
    ("profile", "failures"),
    [
        (waiver("nan"), [("nan@strided", "finite")]),
        (waiver("*"), [("inf", "stale-waiver"), ("inf@strided", "stale-waiver")]),
        (waiver(extra="magnitudes = [1, 2]"), [("nan", "finite"), ("nan@strided", "finite")]),
    ],
)
def test_a_waiver_covers_exactly_what_it_names(torchstone, profile, failures):
    run = run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=profile)
    assert (run.status, run.failures(CASE)) == (1, failures)


def test_a_waiver_for_another_symptom_hides_nothing(torchstone):
    run = run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=waiver(symptom="inf"))
    assert {symptom for _, symptom in run.failures(CASE)} == {"finite", "stale-waiver"}


def test_a_waiver_whose_subcase_passes_fails_only_where_it_was_recorded(torchstone):
    assert run_nan_and_inf(torchstone, profile=waiver()).status == 1
    assert run_nan_and_inf(torchstone, profile='environments.here = {torch = "*"}' + waiver()).status == 1
    assert run_nan_and_inf(torchstone, profile='environments.old = {torch = "1.0"}' + waiver()).status == 0


def test_a_waiver_from_another_known_environment_does_not_apply(torchstone):
    profile = 'environments = {here = {torch = "*"}, old = {torch = "1.0"}}' + waiver(
        extra='environments = ["old"]'
    )
    assert run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=profile).status == 1


@pytest.mark.parametrize(("version", "status"), [("*", 1), ("1.0", 0)])
def test_a_waiver_for_other_environments_holds_only_in_those(torchstone, version, status):
    profile = f'environments.known = {{torch = "{version}"}}' + waiver(extra='environments = ["other"]')
    assert run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=profile).status == status


@pytest.mark.parametrize(("versions", "status"), [('"2.9.*", "2.13.0"', 0), ('"2.9.*"', 1)])
def test_a_waiver_holds_only_in_its_versions_of_torch(torchstone, versions, status):
    profile = waiver(extra=f"torch = [{versions}]")
    assert run_nan_and_inf(torchstone, backend=LOSES_NAN, profile=profile).status == status


def test_a_waiver_for_nothing_is_refused_whatever_is_selected(torchstone):
    run = torchstone(RUN, profile=waiver(case="ops/sinh/float64/valeus"))
    assert run.status == 2
    assert "profile.toml:3: the waiver for" in run.stderr
    assert "did you mean 'ops/sinh/float64/values'" in run.stderr
    assert ("nothing", "stale-waiver") in torchstone(RUN, profile=waiver("nothing")).failures(CASE)
    assert run_nan_and_inf(torchstone, profile=waiver(case="ops/sinh/float64/values")).status == 0


def test_a_waived_crash_does_not_hide_later_subcases(torchstone):
    backend = 'kernel("cosh")(lambda x: os.abort() if x.isinf().any() else x.nan_to_num())'
    run = run_nan_and_inf(torchstone, backend=backend, profile=waiver("inf{,@strided}", "crashed"))
    assert run.failures(CASE) == [("nan", "finite"), ("nan@strided", "finite")]
    assert len(run.cases[CASE]["waived"]) == 2


def test_disclaimed_capabilities_leave_out_cases_and_subcases(torchstone):
    line = "run --backend cpu --case 'ops/cosh/float64/{layouts,forms}'"
    run = torchstone(line, profile="capabilities = {views = false, out = false}")
    assert run.cases["ops/cosh/float64/layouts"]["outcome"] == "unclaimed"
    forms = run.cases["ops/cosh/float64/forms"]
    assert (forms["outcome"], forms["checks"]) == ("passed", 2)
    assert [limit["kind"] for limit in run.results["limits"]] == ["unclaimed", "unclaimed"]


def test_a_case_too_big_for_the_declared_memory_is_unclaimed(torchstone):
    run = torchstone(
        "run --backend cpu --level full --case 'ops/cosh/*/huge'", profile='memory_limit = "1 GiB"'
    )
    assert [(case["outcome"], case["reason"]) for case in run.cases.values()] == [
        ("unclaimed", "it needs more memory than the limit of 1 GiB")
    ]


@pytest.mark.parametrize(
    ("workspace", "limit", "outcome"),
    [
        ("torch.empty(2**27)", "1 GiB", "passed"),
        ("torch.empty(2**27)", "512 MiB", "unclaimed"),
        ("refuse('Tried to allocate 2.00 GiB')", "512 MiB", "unclaimed"),
        ("refuse('Tried to allocate more than 1EB memory')", "512 MiB", "failed"),
        ("refuse('Tried to allocate 2.00 GiB')", "64 GiB", "failed"),
        ("refuse('Tried to allocate 2.00 GiB')", None, "failed"),
    ],
)
def test_a_kernel_may_run_out_of_memory_only_near_the_declared_limit(torchstone, workspace, limit, outcome):
    backend = f"""
        def refuse(words):
            raise torch.OutOfMemoryError(words)

        kernel("cosh")(lambda x: (x.numel() > 2**24 and {workspace}, torch.cosh(x, out=torch.empty(0)))[1])
    """
    run = torchstone(
        "run --backend cpu --level full --case ops/cosh/float32/large --no-shrink",
        backend=backend,
        profile=f'memory_limit = "{limit}"' if limit else "",
    )
    (case,) = run.cases.values()
    assert case["outcome"] == outcome
    if outcome == "unclaimed":
        assert case["reason"] == f"its kernel needs more memory than the limit of {limit}"


def test_flushing_to_zero_passes_only_when_declared(torchstone):
    line = "run --backend cpu --case 'ops/{mul,sqrt}/float32/values:*{subnormal,tiny}*'"
    backend = """
        def flushed(x):
            x = torch.as_tensor(x, dtype=torch.float32)
            return torch.where(x.abs() < torch.finfo(x.dtype).tiny, torch.zeros_like(x).copysign(x), x)

        kernel("sqrt")(lambda x: flushed(x).sqrt_())
        kernel("mul.Tensor")(lambda x, y: flushed(torch.mul(flushed(x), flushed(y), out=torch.empty(0))))
    """
    assert torchstone(line, backend=backend, profile="").results["counts"]["failed"] == 2
    declared = torchstone(line, backend=backend, profile="numerics.flush_to_zero = true")
    assert declared.results["counts"]["passed"] == 2
    assert declared.results["limits"][0]["text"] == "flush_to_zero"


def test_where_subnormals_count_as_zeros_any_of_them_is_the_greatest(torchstone):
    line = "run --backend cpu --case 'ops/amax/float32/values:subnormals+inner'"
    backend = """
        @kernel("amax")
        def amax(x, dim, keepdim=False):
            flushed = torch.where(x.abs() < torch.finfo(x.dtype).tiny, 0, x)
            found = x.gather(dim[0], flushed.argmax(dim[0], keepdim=True))
            return found if keepdim else found.squeeze(dim[0]).clone()
    """
    assert torchstone(line, backend=backend, profile="").status == 1
    (case,) = torchstone(line, backend=backend, profile="numerics.flush_to_zero = true").cases.values()
    # It agrees. So would zeros, so this subcase by itself verifies nothing.
    assert (case["outcome"], "underflow" in case["reason"]) == ("unverified", True)
