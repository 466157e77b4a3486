"""Views that are made without `as_strided`, and views that share no storage."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.accuracy.expected import Reference, exact
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import layouts
from torchstone.core.pieces import pieces, subscript
from torchstone.core.placement import Placed
from torchstone.core.slicing import slicing
from torchstone.device.device import Device
from torchstone.judge import inspection
from torchstone.operators.families import catalogue

shapes = st.lists(st.integers(0, 4), max_size=5).map(tuple)


def assert_is_that_view(shape, layout):
    steps, storage = slicing(shape, layout), torch.arange(layout.extent(shape))
    wanted = storage.as_strided(shape, layout.strides(shape), layout.offset)
    for view in (steps.apply(storage), eval(f"storage{steps}")):
        assert torch.equal(view, wanted)
        assert torch._C._is_alias_of(view, storage)


@given(shapes)
def test_a_piece_has_its_values_and_strides_inside_its_parent(shape):
    operand = Draw("pieces").ordinary(shape, torch.float32)
    for kind, piece in pieces(shape).items():
        placed = Placed(operand, piece, torch.device("cpu"))
        assert placed.tensor.tolist() == operand.data.tolist()
        assert placed.tensor._base.shape == piece.parent
        assert placed.is_strided_view
        assert placed.tensor.is_contiguous() or kind in ("column", "window")
        assert torch.equal(eval(f"placed.base{subscript(piece.index)}"), placed.tensor)
        placed.base.add_(1000)
        assert placed.changes() == (operand.size, placed.base.numel() - operand.size)


@given(shapes, st.sampled_from([layouts.DENSE, *layouts.READABLE]))
def test_every_named_layout_is_a_slice(shape, layout):
    assert_is_that_view(shape, layout if len(shape) in layout.ranks else layouts.OFFSET)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 24)), max_size=4), st.integers(0, 5))
def test_any_strides_give_the_right_slice_or_none(dims, offset):
    shape, layout = tuple(size for size, _ in dims), layouts.explicit([step for _, step in dims], offset)
    if slicing(shape, layout):
        assert_is_that_view(shape, layout)


def test_rows_that_overlap_are_no_slice():
    assert slicing((3, 3), layouts.explicit((1, 1))) is None


@pytest.mark.parametrize(
    ("function", "is_view", "told"),
    [
        (torch.t, True, []),
        (torch.t_copy, False, []),
        (torch.t_copy, True, ["the result is a copy, not a view"]),
        (torch.t, False, ["the result shares memory with an operand"]),
    ],
)
def test_without_storage_a_view_is_what_sees_writes(monkeypatch, function, is_view, told):
    monkeypatch.setattr(inspection, "shares_storage", lambda *_: False)
    monkeypatch.setattr(inspection, "has_storage", lambda _: False)
    x, device = Draw("views").ordinary((3, 5), torch.float32), Device("cpu")
    run = device.prepare(Call("t", x).variant("", op=catalogue()["t"], function=function))
    device.execute(run)
    expected = exact(x.data.T, x.dtype)
    reference = Reference(expected.viewing(x).with_strides((99, 99)) if is_view else expected)
    assert [found.message for found in inspection.Inspection(device, run).mismatches(reference)] == told
