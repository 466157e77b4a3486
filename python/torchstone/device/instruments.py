"""The switch for what Torchstone adds to a case: poisoned memory, and the search for a wrong operator.

A backend may not survive them. The case then runs again without, and that result counts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Stands in the heartbeat while an instrument runs. No subcase has a space in its name.
RUNNING = "an instrument"

allowed = ContextVar("allowed", default=True)
#: Puts a text in the heartbeat, or for None the subcase's name again.
announcer = ContextVar[Callable[[str | None], None]]("announcer", default=lambda text: None)


@contextmanager
def running() -> Iterator[None]:
    announcer.get()(RUNNING)
    try:
        yield
    finally:
        announcer.get()(None)
