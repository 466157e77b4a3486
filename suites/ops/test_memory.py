"""Results do not depend on where elements lie in memory, and nothing is written outside the target."""

from itertools import chain, islice

import torch

from torchstone.judge import Capability, Form, dtypes, operators, reference, variants


@operators(
    where=lambda op, dtype: op.has("layouts", dtype) or not op.traits.layout_sensitive,
    needs=[Capability.VIEWS],
)
def test_layouts(op, dtype, expect):
    """Results are right for operands in every layout.

    The layouts are all alike for each typical call, and vary singly and in pairs for the first.
    """
    for index, call in enumerate(op.calls("typical", dtype)):
        for variant in variants.layout_variants(call, thorough=index == 0):
            expect(variant).matches(reference(variant))
    for call in op.calls("layouts", dtype):
        expect(call).matches(reference(call))


@operators(having="batched", where=lambda op, dtype: not op.traits.layout_sensitive, needs=[Capability.VIEWS])
def test_row_layouts(op, dtype, expect):
    """Results are right in every layout at a second shape too: for most operators, a matrix.

    Kernels treat ranks apart.
    """
    for call in op.calls("batched", dtype):
        for variant in variants.all_alike(call, reference(call)):
            expect(variant).matches(reference(variant))


@operators(
    where=lambda op, dtype: not op.traits.layout_sensitive and not op.leaves_out("layouts", dtype),
    prefer=(torch.float32, *dtypes.ALL),
    needs=[Capability.VIEWS],
)
def test_pieces(op, dtype, expect):
    """Results are right for operands and targets that were cut out of larger tensors by indexing.

    A dense piece can be cut along several dimensions only if it starts with a size of 1.
    """
    for call in op.calls("typical", dtype):
        for kind in ("row", "column", "run", "window"):
            for variant in variants.as_pieces(call, reference(call), kind):
                expect(variant).matches(reference(variant))
    raised = [x for call in islice(op.calls("typical", dtype), 1) for x in variants.with_unit_batch(call)]
    for call in chain(op.calls("sizes", dtype), raised):
        if any(x.shape[:1] == (1,) and x.ndim > 1 and x.size < 1000 for x in call.operands):
            for variant in variants.as_pieces(call, reference(call), "run"):
                expect(variant).matches(reference(variant))


@operators(where=lambda op, dtype: bool(op.forms))
def test_forms(op, dtype, expect):
    """The method, in-place and `out=` forms agree with the function, and write only the viewed elements."""
    untried = {Form.INPLACE, Form.OUT}
    for call in op.calls("typical", dtype):
        forms = list(variants.as_method(call))
        for form in (Form.INPLACE, Form.OUT):
            forms += variants.writing_variants(call, reference(call), form, thorough=form in untried)
        untried -= {variant.form for variant in forms}
        for variant in forms:
            expect(variant).matches(reference(variant))
