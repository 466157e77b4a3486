"""Operators on lists of tensors stay right where a kernel splits the lists, or a tensor, into batches."""

from torchstone.judge import layouts, operators, reference, variants


@operators(having="long-lists")
def test_long_lists(op, dtype, expect):
    """Results are right for more and longer tensors than one kernel launch takes.

    Each call is made as a function and in place, which is how optimizers call them.
    """
    for call in op.calls("long-lists", dtype):
        for variant in (call, *variants.in_place(call, reference(call), layouts.PLAIN)):
            expect(variant).matches(reference(variant))
