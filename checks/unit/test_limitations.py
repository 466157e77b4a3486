"""Whatever an operator's cases leave out has a reason, and no reason outlives its gap."""

import re

import limitations_page
import pytest
import torch

from torchstone.catalogue import opinfo
from torchstone.catalogue.family import EXTRA_CALLS
from torchstone.catalogue.limitations import LIMITATIONS, NOT_WRITTEN
from torchstone.core import dtypes, ids
from torchstone.operators import Call, Family, Limitation, Operator, catalogue
from torchstone.runner import plan

#: Every operator has these, in every dtype. `long` does for `batched`, since both are for large tensors.
REQUIRED = ("typical", "values", "sizes", "errors", "batched")
#: The axes that have as many calls in every floating-point dtype. Narrow ones have fewer classes of values.
COUNTED = dict.fromkeys(("typical", "sizes", "arguments", "layouts", "batched"), dtypes.FLOATS) | {
    "values": (torch.float64,)
}
FORMS = {"method", "inplace", "out"}
OPERATORS = [op for op in catalogue().values() if not op.traits.excluded]


def supported(op):
    return list(dict.fromkeys((*op.dtypes("cpu"), *op.dtypes("cuda"))))


def limitations_of(op, axis, dtype):
    return [x for x in op.limitations if axis in x.axes and x.covers(dtype)]


def is_explained(op, axis, dtype):
    """A limitation that float32 has too cannot be why another dtype gets less."""
    return any(not x.covers(torch.float32) for x in limitations_of(op, axis, dtype))


def missing_axes(op):
    for axis in REQUIRED:
        for dtype in supported(op):
            present = op.has(axis, dtype) or (axis == "batched" and op.has("long", dtype))
            if not present and not op.leaves_out(axis, dtype):
                yield f"no {axis} in {dtype}"
    for axis in ("arguments", "layouts", "bounds", "overlap", "long-lists", "batched", "long"):
        for dtype in dtypes.FLOATS if op.has(axis, torch.float32) else ():
            if dtype in supported(op) and not op.has(axis, dtype) and not is_explained(op, axis, dtype):
                yield f"{axis} in float32, but not in {dtype}"


def thinned_axes(op):
    for axis, others in COUNTED.items() if torch.float32 in supported(op) else ():
        others = [x for x in others if x in supported(op) and x != torch.float32]
        if others := [x for x in others if not is_explained(op, axis, x)]:
            labels = {x: [call.label for call in op.calls(axis, x)] for x in (torch.float32, *others)}
            for dtype in others:
                # A call that mixes float32 with this dtype has no twin in it.
                own = re.compile(rf"\b{dtypes.name_of(dtype)}\b")
                if len(labels[dtype]) < sum(not own.search(label) for label in labels[torch.float32]):
                    yield f"fewer {axis} in {dtype} than in float32"


def dropped_samples(op):
    for dtype in supported(op) if op.traits.adapt_sample else ():
        if dtype in op.dtypes("cpu") and not limitations_of(op, "samples", dtype):
            all_samples = opinfo.samples(op.info, op.info.sample_inputs_func, dtype, ids.seed(op, dtype, ""))
            if len(op.samples(dtype)) < len(all_samples):
                yield f"fewer samples in {dtype} than OpInfo has"


def gaps(op):
    return [*missing_axes(op), *thinned_axes(op), *dropped_samples(op)]


@pytest.mark.parametrize("op", OPERATORS, ids=repr)
def test_each_gap_has_a_reason(op):
    assert op.family
    assert gaps(op) == []


def test_each_limitation_names_what_exists_and_gives_a_reason():
    known = {word for key in plan.tests() for word in key} | FORMS | {"batched"}
    for op in OPERATORS:
        for limitation in op.limitations:
            assert set(limitation.axes) <= known, op
            assert len(limitation.reason.split()) > 2, op
            if FORMS & set(limitation.axes) and not limitation.part:
                assert all(map(limitation.covers, dtypes.ALL)), f"{op} cannot lose a form in only some dtypes"


def test_no_limitation_hides_calls_that_were_written():
    for op in OPERATORS:
        names = {op.name, op.full_name} if op.family.variants else {op.full_name}
        for axis in (axis for name, axis in EXTRA_CALLS if name in names):
            assert not all(op.leaves_out(axis, dtype) for dtype in supported(op) or dtypes.ALL), (op, axis)
        for limitation in (x for name in names for x in LIMITATIONS.get(name, ())):
            for axis in limitation.axes if limitation.reason == NOT_WRITTEN and not limitation.part else ():
                lost = filter(limitation.covers, supported(op)) if hasattr(op.family, axis) else ()
                assert not any(op.family.supplies(axis, op, dtype) for dtype in lost), (op, axis)


class Thin(Family):
    def typical(self, op, dtype, draw):
        yield Call("always", draw.ordinary(3, dtype))
        if dtype == torch.float32:
            yield Call("single", draw.ordinary(5, dtype))

    values = sizes = batched = typical


def test_a_gap_without_a_reason_is_found():
    op = Operator(catalogue()["nn.functional.glu"].info, {})
    op.family = Thin()
    assert {"no errors in torch.float32", "fewer sizes in torch.bfloat16 than in float32"} < set(gaps(op))

    op = Operator(op.info, {})
    op.family = Thin()
    thinned = Limitation(
        ("typical", "values", "sizes", "batched"), "why", part="one", except_in=[torch.float32]
    )
    op.limitations = [Limitation("errors", NOT_WRITTEN), thinned]
    assert gaps(op) == []
    assert thinned.text(dtypes.FLOATS) == "one, except in float32: why"


def test_the_page_of_limitations_is_current():
    assert limitations_page.PAGE.read_text(encoding="utf-8") == limitations_page.page()
