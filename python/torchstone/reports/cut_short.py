"""What `--time-limit` leaves in results.

A case that had not begun has no record. One that was running has a record that says so. The records of a run
are therefore the first cases of its order, without a gap.
"""

from collections.abc import Iterable

from torchstone.core.results import Record
from torchstone.core.vocabulary import Outcome

#: The reason of an unverified record.
STOPPED = "stopped at the time limit"
#: The fact that merged results have, since each shard went through its own cases in order.
SHARDS = "time_limited_shards"


def is_stopped(record: Record) -> bool:
    return record.outcome is Outcome.UNVERIFIED and record.reason == STOPPED


def stopped(records: Iterable[Record]) -> list[str]:
    return [record.id for record in records if is_stopped(record)]
