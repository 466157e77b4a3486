"""Standard streams that never raise, so that a closed pipe or a full disk costs no results."""

import io
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


class Sink(io.RawIOBase):
    """Writes to a descriptor until that fails, and from then on to nowhere."""

    def __init__(self) -> None:
        self.descriptor = -1
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)

    def write(self, content: Any) -> int:
        while self.error is None:
            try:
                return os.write(self.descriptor, content)
            except BlockingIOError:  # the caller's pipe is non-blocking, and full for now
                select.select([], [self.descriptor], [])
            except OSError as error:
                self.error = error
        return len(content)


def reserve_descriptors() -> None:
    """Were one of the first three left closed, the next file to be opened would get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@contextmanager
def forgiving(name: str) -> Iterator[Sink]:
    """Replace `sys.stdout` or `sys.stderr`, unless it is no file. The sink keeps the first error."""
    original: TextIO | None = getattr(sys, name)
    sink = Sink()
    if original is None:  # it was closed when Python started
        sink.descriptor = 1 if name == "stdout" else 2
    else:
        with suppress(OSError, ValueError):
            sink.descriptor = original.fileno()
            original.flush()
    if sink.descriptor < 0:
        yield sink
        return
    is_unbuffered = getattr(original, "write_through", False)  # as with `python -u`
    by_line = name == "stderr" or sink.isatty() or is_unbuffered
    encoding = original.encoding if original else None
    stream = io.TextIOWrapper(io.BufferedWriter(sink), encoding, "backslashreplace", line_buffering=by_line)
    setattr(sys, name, stream)
    try:
        yield sink
    finally:
        setattr(sys, name, original)
        stream.flush()
