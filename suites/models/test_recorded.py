"""The calls that real models make are right at their real sizes."""

from torchstone.judge import of_models, reference
from torchstone.support.recorded_calls import recorded_calls


@of_models(timeout_factor=30)
def test_recorded(subject, expect):
    """Each distinct call of a model gives the oracle's results, with its shapes, strides and scalars."""
    for call in recorded_calls(subject, expect):
        expect(call).matches(reference(call))
