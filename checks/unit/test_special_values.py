"""An operand's values on the host must be those that the device gets."""

import numpy as np
import pytest

from torchstone.catalogue.values import special_values
from torchstone.core import dtypes
from torchstone.core.arrays import array, read, tensor_of


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_each_dtype_holds_its_special_values(dtype):
    for name, values in special_values(dtype).items():
        operand = array(np.array(values, dtypes.numpy_type(dtype)), dtype)
        np.testing.assert_array_equal(read(tensor_of(operand.bits, dtype)).data, operand.data, name)
