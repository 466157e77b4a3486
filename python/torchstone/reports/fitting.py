"""Fits text into a number of bytes."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from torchstone.core.errors import printable


def size(lines: Iterable[str]) -> int:
    """The bytes that the lines take when printed."""
    return sum(len(printable(line).encode()) + 1 for line in lines)


def clip(text: str, most: int) -> str:
    """The printable text, in at most so many bytes."""
    data = printable(text[: most + 1]).encode()
    return data.decode() if len(data) <= most else data[: most - 3].decode(errors="ignore") + "…"


def first(lines: Sequence[str], room: int, rest: Callable[[int], str], total: int | None = None) -> list[str]:
    """As many of the lines as fit, and then one on how many of the `total` are not shown."""
    total = len(lines) if total is None else total
    count = used = 0
    while count < len(lines) and (used := used + size([lines[count]])) <= room:
        count += 1
    if count == total:
        return list(lines)
    for shown in range(count, -1, -1):
        if size(found := [*lines[:shown], rest(total - shown)]) <= room:
            return found
    return []


class Section(NamedTuple):
    #: Gives lines that take at most so many bytes.
    render: Callable[[int], list[str]]
    #: The bytes that it gets whatever the others need, and the most that it should have.
    least: int
    most: int


def share(sections: dict[str, Section], room: int) -> dict[str, list[str]]:
    """Each section gets its least, and then, in their order, what is left."""
    found = {name: section.render(section.least) for name, section in sections.items()}
    for name, section in sections.items():
        own = room - sum(size(lines) for other, lines in found.items() if other != name)
        if own > section.least < section.most:
            found[name] = section.render(min(own, section.most))
    return found
