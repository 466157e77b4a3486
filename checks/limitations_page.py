"""Writes docs/limitations.md from the families: `PYTHONPATH=python python checks/limitations_page.py`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from torchstone.core import dtypes
from torchstone.operators import NOT_WRITTEN, Operator, catalogue

PAGE = Path(__file__).parents[1] / "docs" / "limitations.md"
MOST_NAMES = 3

HEAD = """# What each operator's cases leave out

Families declare these gaps, with reasons. `torchstone list --op NAME` prints an operator's gaps
with their dtypes, and `torchstone list | grep without-errors` names every operator with that gap.
[Suites](suites.md) describes the axes, and the dtypes that each test chooses. `batched` supplies the calls
of `many-rows`, `row-layouts`, `backward-rows`, `large` and `huge`. † marks a gap in only some dtypes.
`checks/limitations_page.py` writes this page. Calls that nobody has thought of, such as an untried rank, are
not listed.
"""


def names(operators: Iterable[Operator]) -> str:
    found = sorted({f"`{op.name.removeprefix('nn.functional.')}`" for op in operators})
    if len(found) > MOST_NAMES:
        return f"{', '.join(found[: MOST_NAMES - 1])} and {len(found) - MOST_NAMES + 1} more"
    return ", ".join(found)


def section(title: str, heading: str, rows: Iterable[Iterable[str]]) -> str:
    lines = (heading.split(", "), ["---"] * len(heading.split(", ")), *rows)
    cells = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return f"\n## {title}\n\n" + "".join(f"|{'|'.join(line)}|\n" for line in cells)


def page() -> str:
    excluded, gaps = defaultdict(list), defaultdict(list)
    for op in catalogue().values():
        if op.traits.excluded:
            excluded[op.traits.excluded].append(op)
            continue
        supported = [dtype for dtype in dtypes.ALL if dtype in (*op.dtypes("cpu"), *op.dtypes("cuda"))]
        for limitation in op.limitations:
            if lost := list(filter(limitation.covers, supported)):
                what = ", ".join(f"`{axis}`" for axis in limitation.axes)
                what += f": {limitation.part}" if limitation.part else ""
                what += "" if lost == supported else "†"
                gaps[what, limitation.reason].append(op)
    rows = [(what, names(operators), reason) for (what, reason), operators in sorted(gaps.items())]
    unwritten = [row[:2] for row in rows if row[2] == NOT_WRITTEN]
    return (
        HEAD
        + section("Excluded", "Operators, Reason", ((names(x), reason) for reason, x in excluded.items()))
        + (section("Not written yet", "Left out, Operators", unwritten) if unwritten else "")
        + section(
            "Left out on purpose", "Left out, Operators, Reason", (x for x in rows if x[2] != NOT_WRITTEN)
        )
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
