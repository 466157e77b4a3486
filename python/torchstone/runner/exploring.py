"""Shares the time of `--explore` among the cases that draw calls."""

from collections.abc import Sequence
from dataclasses import replace

from torchstone.core import dtypes
from torchstone.core.errors import UsageError
from torchstone.core.results import COMBINATIONS, EXPLORED, PROGRAMS, Selection
from torchstone.judge.findings import Exploration, Job
from torchstone.operators.model_operators import MODEL_DTYPES, MODEL_OPERATORS
from torchstone.runner import plan
from torchstone.runner.tasks import Task

#: An operator that models call gets so many shares in their dtypes.
_MODEL_SHARES = 8


def _shares(job: Job) -> int:
    if not job.id.endswith(EXPLORED) or job.only is not None or not job.dtype:
        return 0
    return _MODEL_SHARES if job.op in MODEL_OPERATORS and dtypes.parse(job.dtype) in MODEL_DTYPES else 1


def require_explorable(tasks: Sequence[Task], selection: Selection) -> None:
    """One shard of several may have none."""
    if selection.explore and not selection.shard and not any(_shares(task.job) for task in tasks):
        raise UsageError(
            f"--explore needs a whole `{COMBINATIONS}` case of a claimed operator, or one of `{PROGRAMS}`;"
            " none is selected"
        )


def with_exploration(tasks: list[Task], selection: Selection, workers: int) -> list[Task]:
    """All workers explore for the time that was asked for, in parts spread over the run."""
    shares = [_shares(task.job) for task in tasks]
    if not selection.explore or not any(shares):
        return tasks
    seconds, seed = selection.explore.seconds, selection.explore.seed
    if selection.time_limit:  # a case that is still exploring at the limit would lose what it had found
        seconds = min(seconds, selection.time_limit / 2)
    each = min(seconds * workers / sum(shares), seconds / max(shares))

    def explored(task: Task, share: int) -> Task:
        is_all = not selection.level.includes(plan.tests()[task.job.suite, task.job.axis].scope.level)
        return replace(task, job=replace(task.job, exploration=Exploration(each * share, seed, is_all)))

    return [explored(task, share) if share else task for task, share in zip(tasks, shares, strict=True)]
