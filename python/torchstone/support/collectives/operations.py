"""What one rank does in each collective: from its operand to its result, or to None if it gets none.

The last rank is the root, since a backend that ignores the argument would take the first.
"""

import torch
import torch.distributed as dist
from torch import Tensor


def _root() -> int:
    return dist.get_world_size() - 1


def _rows(x: Tensor) -> Tensor:
    """Room for every rank's operand, holding what none sends."""
    return torch.full((dist.get_world_size(), *x.shape), 127, dtype=x.dtype, device=x.device)


def all_reduce(x: Tensor, op: str = "SUM") -> Tensor:
    dist.all_reduce(x, getattr(dist.ReduceOp, op))
    return x


def all_reduce_async(x: Tensor) -> Tensor:
    """Several at once, awaited in the opposite order."""
    parts = [part.clone() for part in x.chunk(3)]
    for work in reversed([dist.all_reduce(part, async_op=True) for part in parts]):
        work.wait()
    return torch.cat(parts)


def all_reduce_view(x: Tensor) -> Tensor:
    """Of all but the first and the last element."""
    dist.all_reduce(x[1:-1])
    return x


def reduce(x: Tensor) -> Tensor | None:
    dist.reduce(x, _root())
    return x if dist.get_rank() == _root() else None


def broadcast(x: Tensor) -> Tensor:
    dist.broadcast(x, _root())
    return x


def all_gather(x: Tensor) -> Tensor:
    rows = [row.clone() for row in _rows(x)]
    dist.all_gather(rows, x)
    return torch.stack(rows)


def all_gather_into_tensor(x: Tensor) -> Tensor:
    rows = _rows(x)
    dist.all_gather_into_tensor(rows.view(-1), x)
    return rows


def gather(x: Tensor) -> Tensor | None:
    rows = [row.clone() for row in _rows(x)] if dist.get_rank() == _root() else None
    dist.gather(x, rows, _root())
    return torch.stack(rows) if rows else None


def scatter(x: Tensor) -> Tensor:
    rows = list(x.view(dist.get_world_size(), -1))
    result = torch.full_like(rows[0], 127)
    dist.scatter(result, rows if dist.get_rank() == _root() else None, _root())
    return result


def reduce_scatter_tensor(x: Tensor) -> Tensor:
    result = torch.full_like(x[: len(x) // dist.get_world_size()], 127)
    dist.reduce_scatter_tensor(result, x)
    return result


def all_to_all_single(x: Tensor) -> Tensor:
    result = torch.full_like(x, 127)
    dist.all_to_all_single(result, x)
    return result


def ring(x: Tensor) -> Tensor:
    """Each rank sends to the next."""
    rank, count, result = dist.get_rank(), dist.get_world_size(), torch.full_like(x, 127)
    steps = dist.P2POp(dist.isend, x, (rank + 1) % count), dist.P2POp(dist.irecv, result, (rank - 1) % count)
    for work in dist.batch_isend_irecv(list(steps)):
        work.wait()
    return result
