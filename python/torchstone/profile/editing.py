"""Changes values in a TOML file, and leaves every other character and every comment where it was.

tomlkit would regroup `[[waivers]]` and `[[exclusions]]` that alternate, and drop a removed item's comment.
The text must be valid TOML: this only finds where things are.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

#: Keys, and positions in arrays.
Key = tuple[str | int, ...]

_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}'
    r"|'''.*?'{3,5}"
    r'|"(?:[^"\\]|\\.)*+"'
    r"|'[^']*'"
    r"|#[^\r\n]*|\r\n?|\n|[\[\]{},=]|[^\s\ufeff\[\]{},=#\"']+",
    re.S,
)
_WIDTH = 108


@dataclass
class _Node:
    """A value, or a table with a heading. Its numbers are positions among the tokens."""

    first: int
    last: int
    items: list["_Node"] = field(default_factory=list)


@lru_cache(maxsize=1024)
def _parts(key: str) -> tuple[str, ...]:
    table, parts = tomllib.loads(f"{key} = 0"), []
    while isinstance(table, dict):
        ((name, table),) = table.items()
        parts.append(name)
    return tuple(parts)


class Editor:
    """Keys and positions are those of the original text, whatever has been changed since."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [x for x in _TOKEN.finditer(text) if x[0][0] not in "#\r\n"]
        self._newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
        self._nodes: dict[Key, _Node] = {}
        #: By token, what stands in its place, and what follows it; and what to insert at other offsets.
        self._replaced, self._following, self._inserted = dict[int, str](), dict[int, str](), dict[int, str]()
        self._index()

    def _word(self, position: int) -> str:
        return self._tokens[position][0] if position < len(self._tokens) else ""

    def _key(self, first: int, until: str) -> tuple[tuple[str, ...], int]:
        """The key that starts here, and the position of the token that ends it."""
        end = first
        while self._word(end) != until:
            end += 1
        return _parts(self._text[self._tokens[first].start() : self._tokens[end].start()]), end

    def _index(self) -> None:
        position, lengths = 0, Counter[Key]()
        table: Key = ()
        self._nodes[table] = _Node(0, 0)
        while position < len(self._tokens):
            if self._word(position) != "[":
                position = self._pair(table, position)
            else:
                is_array = self._word(position + 1) == "["
                parts, end = self._key(position + 1 + is_array, "]")
                table = ()
                for number, part in enumerate(parts, 1):
                    table += (part,)
                    lengths[table] += is_array and number == len(parts)
                    table += (lengths[table] - 1,) if lengths[table] else ()
                self._nodes[table] = _Node(position, position)
                position = end + is_array + 1
            self._nodes[table].last = position - 1

    def _pair(self, table: Key, first: int) -> int:
        parts, equals = self._key(first, "=")
        return self._value((*table, *parts), equals + 1).last + 1

    def _value(self, key: Key, first: int) -> _Node:
        node = self._nodes[key] = _Node(first, first)
        if closing := {"[": "]", "{": "}"}.get(self._word(first)):
            node.last += 1
            while self._word(node.last) != closing:
                if self._word(node.last) == ",":
                    node.last += 1
                elif closing == "}":
                    node.last = self._pair(key, node.last)
                else:
                    node.items.append(self._value((*key, len(node.items)), node.last))
                    node.last = node.items[-1].last + 1
        return node

    def is_inline(self, key: Key) -> bool:
        """Whether this array of tables is written as a value."""
        return key in self._nodes

    def replace(self, key: Key, text: str) -> None:
        """Of a number, a string or a boolean."""
        self._replaced[self._nodes[key].first] = text

    def remove_table(self, key: Key) -> None:
        """One with a heading."""
        self._remove(self._nodes[key].first, self._nodes[key].last)

    def _remove(self, first: int, last: int) -> None:
        self._replaced |= dict.fromkeys(range(first, last + 1), "")

    def change_array(self, key: Key, *, without: Collection[int] = (), more: Sequence[str] = ()) -> None:
        """Once for each array: removes the items at some positions, and adds others at its end."""
        array = self._nodes[key]
        kept = [item for number, item in enumerate(array.items) if number not in without]
        for item in (array.items[number] for number in without):
            self._remove(item.first, item.last + (self._word(item.last + 1) == ","))
        closing = self._tokens[array.last].start()
        start, before = self._line_before(closing)
        has_comma = not kept or self._word(kept[-1].last + 1) == ","
        if before.strip():  # the array ends on the line of an item
            if kept and has_comma and self._word(array.last - 1) != ",":
                self._remove(kept[-1].last + 1, kept[-1].last + 1)
                has_comma = False
            if more:
                anchor = array.first if not kept else kept[-1].last + has_comma
                self._following[anchor] = ("," * (not has_comma) + " " * bool(kept)) + ", ".join(more)
        elif more:
            if not has_comma:
                self._following[kept[-1].last] = ","
            self._inserted[start] = self._lines_like(array, more)

    def _line_before(self, offset: int) -> tuple[int, str]:
        start = self._text.rfind("\n", 0, offset) + 1
        start = max(start, self._text.rfind("\r", start, offset) + 1)
        return start, self._text[start:offset]

    def _lines_like(self, array: _Node, items: Sequence[str]) -> str:
        """With the array's indentation, and one item to a line if it has no more."""
        places = [self._line_before(self._tokens[item.first].start()) for item in array.items]
        indent = next((before for _, before in reversed(places) if not before.strip()), "    ")
        is_packed = len({start for start, _ in places}) < len(places)
        lines = list[str]()
        for item in items:
            if is_packed and lines and len(lines[-1]) + len(item) + 2 <= _WIDTH:
                lines[-1] += f" {item},"
            else:
                lines.append(f"{indent}{item},")
        return "".join(line + self._newline for line in lines)

    def append(self, lines: str) -> None:
        """Adds tables at the end, after an empty line."""
        end = len(self._text)
        is_open = end not in self._inserted and not self._text.endswith(("\n", "\r"))
        text = "\n" * is_open + f"\n{lines}\n"
        self._inserted[end] = self._inserted.get(end, "") + text.replace("\n", self._newline)

    def text(self) -> str:
        """What is removed first becomes NUL, which TOML never has, so that the space around it can go too."""
        edits = [(offset, offset, text) for offset, text in self._inserted.items()]
        for position in self._replaced.keys() | self._following.keys():
            token = self._tokens[position]
            text = self._replaced.get(position, token[0]) or "\0"
            edits.append((*token.span(), text + self._following.get(position, "")))
        pieces, done = [], 0
        for start, end, text in sorted(edits):
            pieces += [self._text[done:start], text]
            done = end
        marked = "".join(pieces) + self._text[done:]
        for pattern in (
            r"(?:^|(?<=[\r\n\ufeff]))[ \t]*+\0[\0 \t]*+(?:\r\n?|\n|\Z)",  # a line with nothing left
            r"(?<![ \t])[ \t]*+\0[\0 \t]*+(?=[\]\r\n])",
            r"\0[\0 \t]*+",
        ):
            marked = re.sub(pattern, "", marked)
        return marked
