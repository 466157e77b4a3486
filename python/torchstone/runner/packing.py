"""Groups the cases that are compiled together, since starting a compiler costs more than one operator."""

from collections import defaultdict, deque
from dataclasses import replace

from torchstone.core.results import PROGRAM
from torchstone.operators.families import catalogue
from torchstone.profile.waivers import Waivers
from torchstone.runner import plan
from torchstone.runner.tasks import Task

#: The cases in one pack. A program has several operators.
_CALLS, _PROGRAMS = 24, 12


def packed(tasks: list[Task], waivers: Waivers) -> list[Task]:
    """Each pack stands where its last case did. A case that is expected to fail is compiled alone."""
    ordered, groups = list[Task](), defaultdict[str, list[Task]](list)
    for task in tasks:
        job = task.job
        test = plan.tests().get((job.suite, job.axis))
        if not (test and test.scope.packed) or job.only is not None or waivers.names(job.id):
            ordered.append(task)
            continue
        kind = job.axis if job.axis == PROGRAM else _package_of(str(job.op))
        groups[kind].append(task)
        if len(groups[kind]) == (_PROGRAMS if job.axis == PROGRAM else _CALLS):
            ordered += _pack(groups.pop(kind))
    return ordered + [task for group in groups.values() for task in _pack(group)]


def _package_of(name: str) -> str:
    """Like operators go together: Inductor builds one file for each run of kernels between library calls."""
    op = catalogue()[name]
    return "elementwise" if op.traits.elementwise else type(op.family).__module__.rpartition(".")[0]


def _pack(group: list[Task]) -> list[Task]:
    """Each knows those after it, so that a new worker can take over in the middle."""
    jobs = tuple(task.job for task in group)
    return [
        replace(task, job=replace(task.job, pack=jobs[position + 1 :]), pack=jobs[0].id)
        for position, task in enumerate(group)
    ]


def unpack(lost: Task, queue: deque[Task]) -> None:
    """A pack has taken its worker down. Its subcases are to run one by one, which shows the culprit."""

    def alone(task: Task) -> Task:
        return replace(task, job=replace(task.job, pack=None), pack=None)

    rest = [alone(task) if lost.pack and task.pack == lost.pack else task for task in queue]
    queue.clear()
    queue.extend((alone(lost), *rest))
