"""What the supervisor is given to run, and what it gives back."""

from dataclasses import dataclass

from torchstone.core.results import Failure
from torchstone.judge.findings import Findings, Job


@dataclass(frozen=True)
class Task:
    job: Job
    #: The seconds that one subcase may take.
    timeout: float
    alone: bool = False
    #: It gets a worker that has run nothing, and that runs nothing afterwards but the tasks in `then`.
    fresh: bool = False
    then: "tuple[Task, ...]" = ()
    #: The id of the first case of its pack. The worker that has compiled a pack takes all of it.
    pack: str | None = None


@dataclass(frozen=True)
class Done:
    task: Task
    #: A `Failure` if the worker died or hung.
    result: Findings | Failure
    output: str
    #: If anything failed, the tasks that the worker had run before.
    history: tuple[Task, ...] = ()
