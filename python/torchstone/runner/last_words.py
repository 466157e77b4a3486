"""Picks out what matters from the output of a worker that died or hung while its backend loaded."""

import re

_MOST_PRINTED, _MOST_FRAMES, _MOST_CHARACTERS = 10, 12, 300
#: How `faulthandler` begins, after a crash and on request.
_DUMP = re.compile(r"Fatal Python error|Stack \(most recent call first\):")
_FRAME = re.compile(r'  File "(.*)", line ')


def last_words(output: str) -> list[str]:
    """The end of what it printed, and then its stack down to Torchstone's own, innermost frame first."""
    printed, *dumps = _DUMP.split(output)
    frames = []
    for line in "".join(dumps[-1:]).splitlines():
        if found := _FRAME.match(line):
            if re.search("/torchstone/(runner|cli)/", found[1]):
                break
            if not found[1].startswith("<frozen importlib") and not found[1].endswith(
                "importlib/__init__.py"
            ):
                frames.append(line)
    if len(frames) > _MOST_FRAMES:  # the innermost say what it waits for, and the outermost are the backend's
        frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = ["  …"]
    return [line[:_MOST_CHARACTERS] for line in (*printed.splitlines()[-_MOST_PRINTED:], *frames)]
