"""Checks that every subcase of `ops` and `gradients` can fail, or is counted as unverified.

It gives the comparison zeros, twice the truth and the truth moved by one place, and shares no code for that
with `accuracy/sharpness.py`, whose answers it checks. Kernels run only for results that a property defines.
docs/blunt-subcases.md has the commands.
"""

import argparse
import gc
import inspect
import multiprocessing
import os
import sys
import tomllib
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

import numpy as np

from torchstone.accuracy.compare import wrong_elements
from torchstone.accuracy.expected import Expected, Raises, Reference, Satisfies, Unverifiable
from torchstone.accuracy.sharpness import Why, bluntness, judged
from torchstone.catalogue.calls import Call
from torchstone.core import ids
from torchstone.core.arrays import Array, array, leaves, map_leaves
from torchstone.core.errors import TorchstoneError
from torchstone.core.results import Selection
from torchstone.core.vocabulary import Level
from torchstone.device.device import Device
from torchstone.judge.findings import Job
from torchstone.operators import references
from torchstone.operators.families import load_oracles
from torchstone.runner import plan

SUITES = ("ops", "gradients")
EXCEPTIONS = Path(__file__).with_name("bounds-exceptions.toml")
WRONG = {
    "zeros": lambda x: np.full_like(x, not x.any()),  # or ones, where zeros are right
    "twice the truth": lambda x: x + x,  # a complex product would make NaN of an infinity
    "a permuted result": lambda x: np.roll(x, 1),
}


def spoiled(x: Any, kind: str) -> Any:
    return array(WRONG[kind](x.data), x.dtype) if isinstance(x, Array) else x


def same(first: Any, second: Any) -> bool:
    pairs = (pair for pair in zip(leaves(first), leaves(second), strict=True) if isinstance(pair[0], Array))
    return all(((a.data == b.data) | ((a.data != a.data) & (b.data != b.data))).all() for a, b in pairs)


def agrees(got: Any, want: Any) -> bool:
    if isinstance(want, Satisfies):
        arguments = got if isinstance(got, list | tuple) else [got]
        return agrees(got, want.template) and not any(want.check(*arguments))
    if isinstance(want, list | tuple):
        return isinstance(got, list | tuple) and len(got) == len(want) and all(map(agrees, got, want))
    if isinstance(want, Expected):
        return (got.dtype, got.shape) == (want.dtype, want.shape) and not wrong_elements(got, want).any()
    return True


def tried(want: Any, truth: Any) -> dict[str, bool]:
    """Whether each wrong result passes, of those that differ from the truth."""
    if isinstance(want, Expected) and want.values.size and np.all(want.unspecified):
        return dict.fromkeys(WRONG, True)
    wrong = {kind: map_leaves(lambda x, kind=kind: spoiled(x, kind), truth) for kind in WRONG}
    return {kind: agrees(result, want) for kind, result in wrong.items() if not same(result, truth)}


def has_only_a_bound(want: Expected, truth: Array) -> bool:
    """Such a result must reject wrong ones by itself. Others may leave that to the rest of the results."""
    is_open = np.any(want.unspecified) or np.any(want.may_overflow) or want.alternatives
    return not is_open and bool(np.isfinite(spoiled(truth, "twice the truth").data).all())


def properties_met(call: Call, reference: Reference) -> dict[Satisfies, Any] | None:
    """The CPU's result for each property; None if it has no right one, which a run reports."""

    def pairs(got: Any, want: Any) -> Iterator[tuple[Satisfies, Any]]:
        if isinstance(want, Satisfies):
            yield want, device.read_back(got)
        elif isinstance(want, list | tuple):
            for pair in zip(got, want, strict=True):
                yield from pairs(*pair)

    if not any(isinstance(x, Satisfies) for x in (*leaves(reference.result), *reference.updates.values())):
        return {}
    device = Device("cpu")
    device.seed(ids.seed(call.label))
    try:
        run = device.prepare(call, [x for x in reference.outputs if isinstance(x, Expected)])
        result = device.execute(run)
        if targets := [target.tensor for target in run.targets]:
            result = targets if reference.has_several_results else targets[0]
        met = dict(pairs(result, reference.result))
        for operand, want in reference.updates.items():
            met.update(pairs(run.operands[operand].tensor, want))
    except Exception:
        return None
    return met if all(agrees(got, want) for want, got in met.items()) else None


class Bitten(Exception):
    """Ends a case at its first subcase that bites."""


@dataclass
class Tally:
    """Stands in for the `expect` fixture, and holds what was found in one case."""

    id: str
    op: str
    quick: bool = False
    subcases: int = 0
    #: How many subcases reject a wrong result, and accept none.
    biting: int = 0
    #: The reason for each subcase that is counted as unverified.
    blunt: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    _judged: dict[Reference, tuple[str | None, bool]] = field(default_factory=dict)

    device = Device("cpu")

    @property
    def job(self) -> Job:
        return Job(self.id, "", "", self.op, None)

    def __call__(self, call: Call) -> "Tally":
        self._call = call
        return self

    def that(self, name: str, check: "partial[Any]", *args: Any, **kwargs: Any) -> None:
        """`overlap` compares with a call's reference by itself, so a run would not count it as blunt."""
        (call,) = (x for x in check.args if isinstance(x, Call))
        self(call).matches(references.reference(call))
        if reason := self.blunt.pop(call.label, None):
            self.errors.append(f"{self.id}:{name} is not counted, though {reason}")

    def subcase(self, *args: Any, **kwargs: Any) -> None:
        """`error-samples` asks only for refusals, and has no bound."""

    def raises(self) -> None:
        self.matches(Reference(Raises()))

    def raises_or_returns(self) -> None:
        self.matches(Reference(Raises(may_return=True)))

    def unverified(self, reason: str) -> None:
        self.subcases += 1
        self.blunt[f"#{self.subcases}"] = reason

    def matches(self, reference: Reference) -> None:
        call = vars(self).pop("_call")
        if reference not in self._judged:
            if len(self._judged) > 3:  # variants follow their call, and some references are large
                del self._judged[next(iter(self._judged))]
            self._judged[reference] = self._judge(call, reference)
        reason, bites = self._judged[reference]
        self.subcases += 1
        self.biting += bites
        if reason:
            self.blunt[call.label] = str(reason)
        if bites and self.quick:
            raise Bitten

    def _judge(self, call: Call, reference: Reference) -> tuple[str | None, bool]:
        if isinstance(reference.result, Raises):
            return None, True
        if isinstance(reference.result, Unverifiable):
            return reference.result.reason, False
        if (met := properties_met(call, reference)) is None:
            return None, False
        counted = bluntness(reference, met, call.op.traits.random)
        wanted = judged(reference)
        trials, alone = [], set[str]()
        for want in wanted:
            if isinstance(want, Satisfies):
                try:
                    trials.append(tried(want, met[want]))
                except Exception as error:
                    self.errors.append(f"{self.id}:{call.label}: a wrong result raises {error!r}")
            elif isinstance(want, Expected):
                truth = array(want.values, want.dtype)
                trials.append(tried(want, truth))
                if any(trials[-1].values()) and has_only_a_bound(want, truth):
                    alone.update(kind for kind, passes in trials[-1].items() if passes)
        outcomes = {kind: [x[kind] for x in trials if kind in x] for kind in WRONG}
        passing = [kind for kind, found in outcomes.items() if kind in alone or (found and all(found))]
        if passing and not counted:
            self.errors.append(f"{self.id}:{call.label} accepts {' and '.join(passing)}, and is not counted")
        if counted and not any(any(x.values()) for x in trials):
            self.errors.append(f"{self.id}:{call.label} rejects every wrong result, and is counted")
        has_numbers = any(not isinstance(x, Expected | Satisfies | None) for x in wanted)
        return counted.why if counted else None, not counted and (any(trials) or has_numbers)

    @property
    def cannot_fail(self) -> bool:
        """No subcase bites. Only chance excuses that: an oracle may be wrong to call values unspecified."""
        return not self.biting and not set(self.blunt.values()) <= {Why.RANDOM}


def examine(case: plan.Case, quick: bool = False) -> Tally:
    tally = Tally(case.id, case.op_name or "", quick)
    fixtures = {"op": case.op, "dtype": case.dtype, "subject": case.subject, "expect": tally}
    fixtures["device"] = Device("cpu")
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            case.test.function(**{x: fixtures[x] for x in inspect.signature(case.test.function).parameters})
    except Bitten:
        pass
    except Exception:
        tally.errors.append(f"{case.id} could not be finished:\n{traceback.format_exc()}")
    tally._judged.clear()
    return tally


_cases: Sequence[plan.Case] = ()


def _examine_at(index: int, quick: bool) -> Tally:
    return examine(_cases[index], quick)


def examine_all(cases: Sequence[plan.Case], workers: int, quick: bool = False) -> Iterator[Tally]:
    global _cases  # a case holds functions, so workers get it by forking
    _cases = cases
    load_oracles()
    if workers == 1:
        yield from (examine(case, quick) for case in cases)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        yield from pool.map(_examine_at, range(len(cases)), repeat(quick), chunksize=16)


@dataclass(frozen=True)
class Excepted:
    """Cases that may have no subcase that bites, as long as theirs are blunt only in these ways."""

    cases: str
    blunt: list[str]
    reason: str

    def covers(self, tally: Tally) -> bool:
        allowed = {Why[name] for name in self.blunt}
        named = ids.Patterns(ids.parse(self.cases)).about(tally.id)
        return bool(named) and set(tally.blunt.values()) <= allowed


def exceptions() -> list[Excepted]:
    return [Excepted(**entry) for entry in tomllib.loads(EXCEPTIONS.read_text())["exception"]]


def problems(tallies: Iterable[Tally], excepted: Sequence[Excepted]) -> Iterator[str]:
    for tally in tallies:
        yield from tally.errors
        if tally.cannot_fail and not any(x.covers(tally) for x in excepted):
            yield f"{tally.id} has no subcase that bites: {'; '.join(sorted(set(tally.blunt.values())))}"


def summary(tallies: Sequence[Tally], excepted: Sequence[Excepted]) -> Iterator[str]:
    by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for tally in tallies:
        for reason in tally.blunt.values():
            by_reason[reason][tally.op] += 1
    for reason, counts in sorted(by_reason.items(), key=lambda item: -item[1].total()):
        yield f"{counts.total():,} subcases of {len(counts)} operators: {reason}"
        yield "    " + ", ".join(f"{op} {count}" for op, count in counts.most_common())
    without = [tally for tally in tallies if tally.cannot_fail]
    for exception in excepted:
        yield f"{sum(map(exception.covers, without)):,} cases are excepted by {exception.cases}"
    subcases, blunt = sum(x.subcases for x in tallies), sum(len(x.blunt) for x in tallies)
    yield f"{len(tallies):,} cases, {subcases:,} subcases, {blunt:,} counted as unverified"


def shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return index, count


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("--level", type=Level, choices=list(Level), default=Level.STANDARD)
    parser.add_argument("--suite", action="append", choices=SUITES)
    for name in ("op", "dtype", "case"):
        parser.add_argument(f"--{name}", action="append", default=[], help="as for `torchstone run`")
    parser.add_argument("--shard", type=shard, metavar="I/N")
    parser.add_argument("-n", "--workers", type=int, default=os.cpu_count())
    parser.add_argument("--list", type=Path, metavar="FILE", help="write each blunt subcase and its reason")
    parser.add_argument("--quick", action="store_true", help="end each case at its first subcase that bites")
    given = parser.parse_args(arguments)
    if given.workers < 1:
        parser.error("--workers must be at least 1")
    chosen = map(tuple, (given.suite or SUITES, given.op, given.dtype, given.case))
    try:
        cases = plan.select("cpu", Selection(given.level, *chosen, given.shard))
    except TorchstoneError as error:
        parser.error(str(error))
    if not cases:
        parser.error("no case is selected")
    gc.freeze()
    gc.set_threshold(20_000)

    tallies, excepted, failed = [], exceptions(), 0
    with (given.list or Path(os.devnull)).open("w", buffering=1) as listing:
        for tally in examine_all(cases, given.workers, given.quick):
            tallies.append(tally)
            listing.writelines(f"{tally.id}:{name}\t{reason}\n" for name, reason in tally.blunt.items())
            for problem in problems([tally], excepted):
                failed += 1
                print("FAILED", problem, flush=True)
    print(*summary(tallies, excepted), f"{failed:,} problems", sep="\n")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
