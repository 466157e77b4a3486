"""Each quick way gives what the plain way does."""

import dataclasses
from contextvars import copy_context

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import exact
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes, float_errors, ids, layouts
from torchstone.core.arrays import Array, array
from torchstone.core.immutable import altered
from torchstone.core.placement import Placed


def test_a_stream_is_numpys_own_each_time():
    def plain(use):
        return np.random.default_rng(ids.seed("key", "name", use)).bytes(64)

    for draw in (Draw("key"), Draw("key")):
        assert [draw.rng("name").bytes(64), draw.rng("name").bytes(64)] == [plain(1), plain(2)]


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.parametrize("pieces", [1, 1000])
def test_halves_round_to_even_at_every_midpoint(dtype, pieces):
    """Small arrays take another way than large ones."""
    values = torch.arange(2**15).to(torch.int16).view(dtype).double().numpy()
    below = values[np.isfinite(values)]
    above = np.append(below[1:], np.inf)
    middle = below + np.diff(below, append=2 * below[-1] - below[-2]) / 2
    given = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf), [np.inf, np.nan]])
    wanted = np.concatenate(
        [below, np.where(np.arange(below.size) % 2, above, below), above, [np.inf, np.nan]]
    )
    for sign in (1, -1):
        got = np.concatenate([dtypes.convert(x, dtype) for x in np.array_split(sign * given, pieces)])
        np.testing.assert_array_equal(got, sign * wanted)
        assert (np.signbit(got[:-1]) == (sign < 0)).all()


def test_an_altered_copy_has_the_fields_and_none_of_the_cached_values():
    first = array([1.5], torch.float32, broadcastable=True)
    assert first.bits.dtype == np.float32
    second = altered(first, dtype=torch.float16)
    assert vars(second) == vars(dataclasses.replace(first, dtype=torch.float16))
    assert (first.bits.dtype, second.bits.dtype) == (np.float32, np.float16)
    with pytest.raises(AttributeError):
        altered(first, dtpye=torch.float16)


def test_a_change_to_numpys_error_handling_is_seen():
    def in_worker():
        float_errors.ignore()
        assert float_errors.handling() == np.geterr() == dict.fromkeys(np.geterr(), "ignore")
        np.seterr(over="raise")
        assert float_errors.handling()["over"] == "raise"
        with float_errors.ignoring():
            assert np.geterr()["over"] == "ignore"
        assert np.geterr()["over"] == "raise"

    with np.errstate():
        copy_context().run(in_worker)


def test_equal_bytes_of_another_type_are_not_equal_values():
    assert compare(Array(np.array([1.0]).view(np.int64), torch.float64), exact([1.0], torch.float64))


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("layout", [layouts.DENSE, layouts.STRIDED, layouts.SLICED])
def test_writes_around_a_written_view_are_counted(dtype, layout):
    placed = Placed(array(np.zeros((2, 3)), dtype), layout, torch.device("cpu"))
    placed.tensor.fill_(1)
    assert (placed.changes(), placed.changes_outside()) == ((6, 0), 0)
    placed.base[-1] = placed.base[-1] == 0
    assert (placed.changes(), placed.changes_outside()) == ((6, 1), 1)
