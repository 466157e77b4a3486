"""The shape of an elementwise call: its rank, its innermost size, and one other size."""

from collections.abc import Callable

from torchstone.operators import Batch, Dim, Pick, Shape

_N = None
#: The dimensions before the innermost. Rank 5 has a memory format, and higher ones outgrow kernels' tables.
_FRAMES = {
    "2": [(_N,)],
    "1": [()],
    "3-4": [(2, _N), (_N, 2), (1, _N), (3, _N), (_N, 1), (2, _N, 2), (1, _N, 3), (2, _N, 1), (2, 2, _N)],
    "5-8": [
        (2, _N, 1, 2), (1, _N, 2, 2), (1, 2, 2, _N), (2, 1, _N, 2, 1), (1, 2, 2, 1, _N, 1), (2, 1, 1, _N, 1, 2, 1),
    ],
}  # fmt: skip
_BATCHES: dict[str, dict[str, Batch | None]] = {
    ranks: {str(batch): batch for batch in map(Batch, frames)} for ranks, frames in _FRAMES.items()
}
_ROWS = (2, 1, 3, 4, 7, 8, 16, 17, 32, 33, 64, 65, 128, 257, 768, 1025)
#: The cost up to which an ordinary call gets further rows.
_ROOM = 1500


def element_cost(count: float) -> float:
    """Each element of a large call is tiled, encoded, placed and compared outside the processor's cache."""
    return count + 3 * max(count - 16_000, 0)


def pick_sizes(
    pick: Pick, batch: Batch, inner: str | Dim, cost: Callable[[float], float]
) -> tuple[Shape, int]:
    """The batch's shape and one more size. Kernels merge dimensions, so only that size has classes."""
    if pick.kind in (None, "large", "empty"):
        size, rows = pick.sizes(inner, batch.dim("rows"), cost=lambda n, rows: cost(n * batch.numel(rows)))
        return batch.shape(rows), size
    (size,) = pick.sizes(inner, cost=lambda n: cost(n * batch.numel(1)))
    fitting = [rows for rows in _ROWS if rows <= 2 or cost(size * batch.numel(rows)) <= _ROOM]
    return batch.shape(pick.detail("rows", fitting) if batch.frame else 1), size


def pick_batch(pick: Pick) -> Batch:
    batch = pick.among("batch", _BATCHES)
    assert batch is not None
    return batch


def pick_shape(pick: Pick, cost: Callable[[float], float] = element_cost) -> Shape:
    batch = pick.among(
        "batch", _BATCHES if pick.kind in ("large", "empty") else _BATCHES | {"0": {"0d": None}}
    )
    if batch is None:
        return ()
    outer, inner = pick_sizes(pick, batch, "inner", cost)
    return (*outer, inner)
