"""Writes the parts of a profile as TOML."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torchstone.core.errors import printable

#: The reason of the exclusions that `init` writes.
NOT_IMPLEMENTED = "not implemented in these dtypes"
_MOST_IN_PATTERN = 1000


def string(text: str) -> str:
    return json.dumps(printable(text), ensure_ascii=False)


def comment(text: str) -> str:
    return textwrap.fill(printable(text), 108, initial_indent="# ", subsequent_indent="# ")


def array(key: str, texts: Iterable[str]) -> str:
    items = list(map(string, texts))
    if len(line := f"{key} = [{', '.join(items)}]") <= 108:
        return line
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > 102:
            lines.append("")
        lines[-1] += f"{item}, "
    return "\n".join([f"{key} = [", *(f"    {line.rstrip()}" for line in lines), "]"])


def numbers(table: Mapping[str, float]) -> str:
    """An inline table."""
    pairs = (f"{key} = {value if isinstance(value, int) else f'{value:g}'}" for key, value in table.items())
    return f"{{ {', '.join(pairs)} }}" if table else "{}"


def pairs(table: Mapping[str, Any]) -> str:
    """A line for each key, with tables inline."""

    def is_texts(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)

    return "\n".join(array(key, x) if is_texts(x) else f"{key} = {_inline(x)}" for key, x in table.items())


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{string(key)} = {_inline(x)}' for key, x in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return string(value) if isinstance(value, str) else str(value).lower()


def patterns(case_id: str, subcases: Iterable[str]) -> Iterator[str]:
    """Ids for just these subcases."""
    names = sorted(subcases)
    for start in range(0, len(names), _MOST_IN_PATTERN):
        yield f"{case_id}:{alternatives(names[start : start + _MOST_IN_PATTERN])}"


def alternatives(names: Iterable[str]) -> str:
    """A pattern for just these names."""
    chosen = sorted(set(names))
    assert not any(re.search(r"[{},*]", name) for name in chosen)
    return chosen[0] if len(chosen) == 1 else f"{{{','.join(chosen)}}}"


def exclusion(operators: Iterable[str], dtypes: Iterable[str], reason: str) -> str:
    lines = (array("operators", operators), array("dtypes", dtypes), f"reason = {string(reason)}")
    return "\n".join(("[[exclusions]]", *lines))


def inline_exclusion(operators: Iterable[str], dtypes: Iterable[str], reason: str) -> str:
    names, types = (", ".join(map(string, texts)) for texts in (operators, dtypes))
    return f"{{ operators = [{names}], dtypes = [{types}], reason = {string(reason)} }}"
