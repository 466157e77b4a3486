"""A call that only some releases of PyTorch refuse may raise, and no other valid call may."""

import pytest

CLAMP_MAX = """
@kernel("clamp_max")
def clamp_max(x, limit):
    if {condition}:
        raise RuntimeError("out of range")
    return torch.where(x > limit, limit, x)
"""


@pytest.mark.parametrize(
    ("condition", "failures"), [("limit < 0", []), ("limit <= 0", [("max=0", "raised")])]
)
def test_only_a_bound_below_the_range_may_be_refused(torchstone, condition, failures):
    case = "ops/clamp_max/uint8/arguments"
    line = f"run --backend cpu --no-shrink --case {case}:max={{-5,0,2}}"
    assert torchstone(line, backend=CLAMP_MAX.format(condition=condition)).failures(case) == failures


CLAMP_MIN = """
@kernel("clamp_min.Tensor")
def clamp_min(x, limit):
    if limit.ndim == 0:
        {action}
    return torch.where(x < limit, limit, x)
"""


@pytest.mark.parametrize(
    "case", ["ops/clamp_min/float32/arguments", "gradients/clamp_min/float32/backward-arguments"]
)
def test_a_cpu_scalar_may_be_refused_where_the_schema_asks_for_one_device(torchstone, case):
    line = f"run --backend cpu --no-shrink --case {case}:1={{0d,cpu-scalar}}"
    backend = CLAMP_MIN.format(action="raise RuntimeError('another device')")
    assert torchstone(line, backend=backend).failures(case) == [("1=0d", "raised")]


def test_a_cpu_scalar_that_is_taken_is_judged(torchstone):
    case = "ops/clamp_min/float32/arguments"
    line = f"run --backend cpu --no-shrink --case {case}:1=cpu-scalar"
    backend = CLAMP_MIN.format(action="return x + 1")
    assert torchstone(line, backend=backend).failures(case) == [("1=cpu-scalar", "value")]


GROUP_NORM = """
@kernel("native_group_norm")
def refuse(*args):
    raise RuntimeError("refused")
"""


def test_group_norm_may_refuse_only_a_spatial_size_of_zero(torchstone):
    case = "ops/native_group_norm/float64/combinations"
    run = torchstone(f"run --backend cpu --no-shrink --case {case}", backend=GROUP_NORM)
    # Without spatial dimensions, `places` is the size of the batch.
    assert {"plane=none" in name for name, _ in run.failures(case) if "places=0" in name} == {True}
