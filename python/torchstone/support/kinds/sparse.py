"""Builds a sparse tensor from its parts and reads one by its parts, with none of PyTorch's conversions."""

import numpy as np
import torch

from torchstone.accuracy.compare import check_true, compare
from torchstone.core.arrays import Array, read
from torchstone.core.dtypes import Data
from torchstone.support.cases import Checks, DeviceCase

LAYOUTS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc, "bsr": torch.sparse_bsr}
#: cuSPARSE multiplies only square blocks.
BLOCK = (2, 2)


def _blocks(matrix: Data, block: tuple[int, ...]) -> Data:
    rows, columns = matrix.shape
    return matrix.reshape(rows // block[0], block[0], columns // block[1], block[1]).swapaxes(1, 2)


def stored_mask(matrix: Data, name: str) -> Data:
    """Which elements `build` stores."""
    if name != "bsr":
        return matrix != 0
    return np.kron(_blocks(matrix, BLOCK).any(axis=(2, 3)), np.ones(BLOCK)) != 0


def _parts(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if x.layout == torch.sparse_coo:
        return x._indices(), x._values()
    if x.layout == torch.sparse_csc:
        return x.ccol_indices(), x.row_indices(), x.values()
    return x.crow_indices(), x.col_indices(), x.values()


class SparseCase(DeviceCase):
    def coo(self, indices: Data, values: Data, shape: tuple[int, ...]) -> torch.Tensor:
        parts = self.device.tensor(indices, torch.int64), self.tensor(values)
        return torch.sparse_coo_tensor(*parts, shape, device=self.device.torch)

    def build(self, matrix: Data, index: torch.dtype = torch.int64) -> torch.Tensor:
        """`matrix` in the case's layout. COO holds each element as two terms, far apart and out of order."""
        device, name = self.device, self.subject
        if name == "coo":
            indices, values = np.array(np.nonzero(matrix)), matrix[matrix != 0]
            terms = np.concatenate([values[::-1] + 1, np.full(values.size, -1)])
            return self.coo(np.hstack([indices[:, ::-1], indices]), terms, matrix.shape)
        cells = _blocks(matrix, BLOCK) if name == "bsr" else matrix.T if name == "csc" else matrix
        present = cells.any(axis=(2, 3)) if name == "bsr" else cells != 0
        starts = np.append(0, np.cumsum(present.sum(1)))
        parts = device.tensor(starts, index), device.tensor(np.nonzero(present)[1], index)
        return torch.sparse_compressed_tensor(
            *parts, self.tensor(cells[present]), matrix.shape, layout=LAYOUTS[name], device=device.torch
        )

    def check_sparse(
        self, what: str, x: torch.Tensor, matrix: Data, *, host: bool = False, ordered: bool = True
    ) -> Checks:
        """`x` is a valid tensor of the case's layout, and equals `matrix`. It may store zeros.

        Without `ordered`, the indices within a row of a compressed layout may come in any order.
        """
        name = self.subject
        expected = self.equal_to(matrix).on_host() if host else self.equal_to(matrix)
        wrong = check_true(f"{what} has the layout {name}; it has {x.layout}", x.layout == LAYOUTS[name])
        yield wrong
        if wrong:
            return
        parts = _parts(x.detach())
        there = all(part.is_cpu if host else self.device.holds(part) for part in parts)
        yield check_true(f"the indices and values of {what} are on its device", there)

        *indices, values = (read(part).data for part in parts)
        dense = cells = np.zeros(x.shape, values.dtype)
        if name == "coo":
            places, ordered = indices[0], x.is_coalesced()
        else:
            cells = _blocks(dense, values.shape[1:]) if name == "bsr" else dense.T if name == "csc" else dense
            starts, counts = indices[0], np.diff(indices[0])
            valid = starts[0] == 0 and starts[-1] == len(values) and (counts >= 0).all()
            yield (wrong := check_true(f"the compressed indices of {what} rise from 0 to its length", valid))
            if wrong:
                return
            places = np.array([np.repeat(np.arange(counts.size), counts), indices[1]])

        sizes = cells.shape[: len(places)]
        entries = places.T
        yield (wrong := check_true(f"the indices of {what} are in range", (entries >= 0) & (entries < sizes)))
        if wrong:
            return
        if ordered:
            order = np.ravel_multi_index(tuple(places), sizes)
            yield check_true(f"the indices of {what} are sorted and distinct", np.diff(order) > 0)
        np.add.at(cells, tuple(places), values)
        for mismatch in compare(Array(dense, x.dtype), expected):
            yield mismatch.at(f"{what}: ")
