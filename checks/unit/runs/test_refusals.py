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
