"""What a profile promises with `batch_invariant`, and PyTorch does not."""

from functools import partial

from torchstone.judge import OracleKind, check_true, operators
from torchstone.support.batch_invariance import has_rows, rows_of


def same_in_every_batch(rows, device):
    alone = rows.alone(device)
    for batch in rows.batches:
        parts = rows.chosen(batch)
        same = (rows.bits(device, parts) == alone[parts]).all(axis=1)
        statement = f"in a batch of {batch}, each row has the bits that it has alone, in {rows.call!r}"
        if mismatch := check_true(statement, same):
            yield mismatch
            return
        yield None


@operators(where=has_rows, if_batch_invariant=True)
def test_batch_invariance(op, dtype, device, expect):
    """A row's results have the same bits alone, and at any place in a batch of any size."""
    for rows in rows_of(op, dtype):
        check = partial(same_in_every_batch, rows, device)
        using = [x.dtype for x in rows.call.operands]
        expect.that(rows.call.label, check, OracleKind.RELATION, using=using, needs=rows.call.needs)
