"""What a resumed run says of the records that it did not make. Its files are those of an unbroken run."""

from collections.abc import Sequence
from pathlib import Path

from torchstone.core.errors import printable
from torchstone.core.results import Results, Verdict
from torchstone.reports.cut_short import is_stopped
from torchstone.reports.wording import counted


def announce(earlier: Results | None, out: Path, due: Sequence[str]) -> None:
    """`due` is empty where the cases are listed only as the run goes."""
    print(printable(_plan(earlier, out, due)), flush=True)


def _plan(earlier: Results | None, out: Path, due: Sequence[str]) -> str:
    if earlier is None:
        return f"There is no run to resume in {out}, so this one starts from the beginning."
    finished = {record.id for record in earlier.cases if not is_stopped(record)}
    carried = f"{counted(len(finished), 'case')} carried over"
    if earlier.verdict is not Verdict.INCOMPLETE and len(finished) == len(earlier.cases) + earlier.not_run:
        return (
            f"Nothing is left to run: the run in {out} had finished. With {carried}, this says nothing new "
            "of the backend; leave out --resume to test it again."
        )
    left = len(set(due) - finished)
    return f"Resuming the run in {out}: {carried}, {f'{left:,}' if due else 'the rest'} left to run."


def with_carried_over(summary: str, carried: int, results: Results) -> str:
    """The verdict is the last line of a summary."""
    if not carried:
        return summary
    total = counted(len(results.cases), "case")
    rest = ", and none was run now" if carried == len(results.cases) else ""
    return f"{summary.rstrip()}; {carried:,} of {total} carried over from an earlier run{rest}\n"
