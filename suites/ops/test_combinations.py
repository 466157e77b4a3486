"""Kernels choose a path by several things at once, so calls vary all of them together."""

from torchstone.judge import operators, reference
from torchstone.support.sampled_calls import combinations


@operators()
def test_combinations(op, dtype, expect):
    """Results are right for every pair of levels of sizes, arguments, layouts, values, form and place.

    Operators that models call get every triple in float32, bfloat16 and float16, and models' sizes.
    """
    for call in combinations(op, dtype, expect):
        expect(call).matches(reference(call))
