"""Valid calls that join tensors, or split one into copies."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, dtypes, layouts, space
from torchstone.operators.shape.frames import (
    ALONG,
    ANY_RANK,
    BRIEFLY_ALONG,
    MOVED_VALUES,
    Frame,
    elements,
    frames,
    pick_dim,
    pick_frame,
    resized,
)

#: What one more tensor costs, in elements.
_TENSOR = 500
_IMAGES = "2xLxNx3 NxLx2x2 1xLx3xN 2x8xLxN Lx4xNx2 1xLx2xNx2"
_OF_CAT = frames(rows="NxL 2xNxL 1xNxL 2x3xNxL Nx2x1x2xL", images=_IMAGES) | {
    name: ALONG[name] for name in ("vector", "columns", "inner")
}


def _pick_sizes(pick: Pick, frame: Frame, tensors: Dim) -> tuple[int, Shape]:
    """The number of tensors, and the shape of the largest."""
    count, length, others = pick.sizes(
        tensors,
        frame.dim("length", "L"),
        frame.dim("others"),
        cost=lambda count, *sizes: count * (_TENSOR * (count > 3) + math.prod(frame.shape(*sizes))),
    )
    return count, frame.shape(length, others)


def _pick_count(pick: Pick) -> Dim:
    """One launch of a GPU's kernel takes only so many tensors."""
    count = pick.among("list", {"few": {"2": 2, "3": 3}, "one": {"1": 1}, "many": {"many": 0}})
    return Dim("tensors", count, count) if count else Dim("tensors", 6, 260)


def _operands(draw: Draw, shapes: Sequence[Shape], dtype: torch.dtype) -> list[Array]:
    """Cut from one draw, since there may be hundreds."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    whole = elements(draw, (int(ends[-1]),), dtype)
    parts = zip(np.split(whole.data, ends[:-1]), shapes, strict=True)
    return [whole.like(part.reshape(shape), dtype) for part, shape in parts]


def _pick_company(pick: Pick, draw: Draw, operands: list[Array]) -> list[Array]:
    """The last may be the first again, or of another dtype."""
    first, last = operands[0], operands[-1]
    partners = (torch.float32, torch.bfloat16, torch.int64, torch.bool)
    others = [x for x in partners if x != first.dtype and dtypes.can_promote(first.dtype, x)]
    chosen = pick.among("last", {"own": ["own"], "other": ["first", *map(dtypes.name_of, others)]})
    if len(operands) == 3:  # three layouts of their own would double the calls
        last = last.laid_out(layouts.DENSE) if last.layout is layouts.PLAIN else last
    if chosen == "own" or len(operands) == 1:
        return [*operands[:-1], last]
    other = (
        first if chosen == "first" else draw.ordinary(last.shape, dtypes.parse(chosen)).laid_out(last.layout)
    )
    return [*operands[:-1], other]


def _pick_lengths(pick: Pick, draw: Draw, count: int, longest: int) -> list[int]:
    """`appended` is a cache with one new entry. Whole vectors in every part are a fast path."""
    classes = {"equal": ["equal"], "uneven": ["uneven", "vectors", "appended", "some-empty"]}
    kind, uneven = pick.among("lengths", classes), draw.integers(count, torch.int64, 1, max(longest, 1)).data
    uneven[draw.indices((), count).data] = longest
    kinds = {
        "uneven": uneven,
        "vectors": uneven - uneven % 8 * (uneven > 8),
        "appended": np.where(np.arange(count), 1, longest),
        "some-empty": np.where(draw.permutation(count).data % 3 == 1, 0, longest),
    }
    return list(map(int, kinds.get(kind, [longest] * count)))


@space("cat", values=MOVED_VALUES, corners=32)
def cat(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, _OF_CAT)
    count, shape = _pick_sizes(pick, frame, _pick_count(pick))
    lengths = _pick_lengths(pick, draw, count, shape[frame.axis])
    operands = _operands(draw, [resized(shape, frame.axis, n) for n in lengths], dtype)
    if frame in _OF_CAT["images"].values():
        operands = [x.laid_out(layouts.CHANNELS_LAST) for x in operands]
    elif 0 in lengths and pick.detail("legacy-empty", (False, True)):
        operands[lengths.index(0)] = draw.ordinary(0, dtype)
    return pick.call(_pick_company(pick, draw, operands), pick_dim(pick, frame.axis, frame.rank))


@space("stack", values=MOVED_VALUES, corners=16)
def stack(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame = pick_frame(pick, {**ANY_RANK, **frames(scalar="none")})
    count, shape = _pick_sizes(pick, frame, _pick_count(pick))
    places = {"first": 0, "last": frame.rank, "middle": (frame.rank + 1) // 2}
    axis = pick.choice("dim", dict(list(places.items())[: frame.rank + 1]))
    operands = _pick_company(pick, draw, _operands(draw, [shape] * count, dtype))
    return pick.call(operands, pick_dim(pick, axis, frame.rank + 1))


@space("hstack", "vstack", "dstack", "column_stack", values=("nan",))
def stack_by_name(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", (3, 1, 2))
    shape = batch.shape(*pick.sizes("length", cost=lambda n: 4 * batch.numel(n)))
    axis = {"hstack": min(len(shape) - 1, 1), "vstack": 0, "dstack": 2, "column_stack": 1}[op.name]
    is_new = axis >= len(shape) or (op.name == "vstack" and len(shape) == 1)
    return pick.call(_operands(draw, [shape, shape if is_new else resized(shape, axis, 1)], dtype))


@space("_chunk_cat", values=("nan",))
def chunk_cat(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """As sharded training has it: parameters of any shapes, padded to the number of ranks."""
    dim, chunks = pick.choice("dim", (0, 1)), pick.among("chunks", {"few": [2, 1, 3], "many": [8, 16, 64]})
    count = pick.among("list", {"two": [2], "many": [6, 9]})
    (length,) = pick.sizes(Dim("length", 1), cost=lambda n: 4 * count * (n + chunks))
    tails = itertools.cycle([(length,), (length // 2 + 1, 3), (length // 8 + 1, 2, 4)])
    return pick.call(_operands(draw, [(2,) * dim + next(tails) for _ in range(count)], dtype), dim, chunks)


@space("block_diag", values=("nan",))
def block_diag(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    rows, columns = pick.sizes("rows", "columns", cost=lambda rows, columns: (rows + 3) * (columns + 4))
    other = pick.detail("other", [(3, 4), (4,), ()])
    return pick.call(*_operands(draw, [(rows, columns), other][:: pick.detail("order", (1, -1))], dtype))


@space("cartesian_prod", values=("nan",))
def cartesian_prod(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    lengths = pick.sizes("first", "second", cost=lambda first, second: 3 * first * second)
    return pick.call(*_operands(draw, [(n,) for n in lengths], dtype))


@space("combinations", values=("nan",))
def combinations(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    taken = pick.choice("r", (2, 1, 3))
    (length,) = pick.sizes("length", cost=lambda n: 8 * n**taken)
    return pick.call(elements(draw, (length,), dtype), taken, pick.flag("with-replacement"))


@space("split_with_sizes_copy", "unbind_copy", values=("nan",))
def split_copy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    frame, count = pick_frame(pick, BRIEFLY_ALONG), pick.detail("parts", (2, 1, 3, 9))
    length, others = pick.sizes(
        Dim("length", 1, 1) if op.name == "unbind_copy" else "length",
        frame.dim("others"),
        cost=lambda *sizes: count * math.prod(frame.shape(*sizes)),
    )
    dim = pick_dim(pick, frame.axis, frame.rank)
    if op.name == "unbind_copy":
        return pick.call(elements(draw, frame.shape(count, others), dtype), dim)
    lengths = _pick_lengths(pick, draw, count, length)
    return pick.call(elements(draw, frame.shape(sum(lengths), others), dtype), lengths, dim)
