"""Host values, their bytes, and their layouts on a device."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstone.catalogue.draw import Draw
from torchstone.catalogue.values import every_value
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import array, read, tensor_of
from torchstone.core.placement import Placed
from torchstone.core.promotion import result_type

CPU = torch.device("cpu")
shapes = st.lists(st.integers(0, 3), max_size=5).map(tuple)


@given(st.sampled_from(dtypes.HALVES), st.floats(width=32))
def test_rounding_agrees_with_pytorch(dtype, value):
    np.testing.assert_array_equal(
        dtypes.convert(value, dtype), torch.tensor(value).to(dtype).double().numpy()
    )


@pytest.mark.parametrize("dtype", [*dtypes.HALVES, torch.int16, *dtypes.FLOAT8])
def test_every_value_survives_the_trip(dtype):
    values = every_value(dtype)
    np.testing.assert_array_equal(read(tensor_of(values.bits, dtype)).data, values.data)
    np.testing.assert_array_equal(dtypes.convert(values.data, dtype), values.data)


@given(shapes, st.sampled_from(dtypes.ALL), st.sampled_from([layouts.DENSE, *layouts.WRITABLE]))
def test_a_layout_keeps_the_values_and_guards_its_storage(shape, dtype, layout):
    operand = Draw("layouts").ordinary(shape, dtype)
    if not layout.suits(shape, dtype) or (layout.lazy and dtype == torch.complex32):
        layout = layouts.OFFSET
    placed = Placed(operand, layout, CPU)
    assert (placed.tensor.stride(), placed.tensor.storage_offset()) == (layout.strides(shape), layout.offset)
    np.testing.assert_array_equal(read(placed.tensor).data, operand.data)
    assert placed.changes() == (0, 0)
    placed.base.view(torch.uint8)[-1] ^= 1
    assert placed.changes() == (0, 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
def test_another_nan_is_no_change_of_an_input(dtype):
    placed = Placed(array([np.nan, 1.0], dtype), layouts.PLAIN, torch.device("cpu"))
    placed.tensor[0] = -np.nan
    assert placed.changes() == (0, 0)
    placed.tensor[:] = torch.tensor([0.0, np.nan])
    assert placed.changes() == (2, 0)


def test_data_depends_on_the_case_and_not_on_other_draws():
    alone, after = Draw("case"), Draw("case")
    after.ordinary(7, torch.float32)
    values = alone.ordinary(5, torch.float32).data
    np.testing.assert_array_equal(after.ordinary(5, torch.float32).data, values)
    assert not np.array_equal(alone.ordinary(5, torch.float32).data, values)
    assert not np.array_equal(Draw("other").ordinary(5, torch.float32).data, values)


operands = st.one_of(
    st.sampled_from([True, 2, 2.5, 2j]),
    st.builds(
        lambda dtype, shape: array(np.ones(shape), dtype),
        st.sampled_from(dtypes.COMMON),
        st.sampled_from([(), (2,)]),
    ),
)


@given(operands, operands)
def test_promotion_agrees_with_pytorch(first, second):
    tensors = [tensor_of(x.bits, x.dtype) if hasattr(x, "bits") else x for x in (first, second)]
    assert result_type(first, second) == torch.result_type(*tensors)
