"""`torchstone record`: runs a script as Python would, and notes its ATen calls."""

import importlib.util
import signal
import sys
import threading
from argparse import Namespace
from pathlib import Path
from types import ModuleType

from torchstone.core.errors import Exit, UnverifiedError, UsageError


def main(given: Namespace) -> int:
    script: Path = given.script
    try:
        source = script.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {script}: {error.strerror}") from None
    # `import_torch` would limit the threads, and so change the script's speed and the order of its sums.
    if importlib.util.find_spec("torch") is None:
        raise UnverifiedError("torch is not installed; install the one that the script needs")
    from torchstone.models.recorder import record_calls

    sys.argv = [str(script), *given.arguments]
    sys.path.insert(0, str(script.resolve().parent))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with record_calls(given.out, setup=False):
            status = _status_of(source, str(script.absolute()))
            # As Python does at its exit: tell idle thread pools to end, and wait for all threads but daemons.
            threading._shutdown()  # type: ignore[attr-defined]
            raise SystemExit(status)
    except SystemExit as ending:
        return int(ending.code or 0)


def _status_of(source: bytes, file: str) -> int:
    """Runs the script, and reports an error as Python does."""
    # `runpy` would give a relative `__file__`, and take `__main__` away while the script's threads still run.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = file
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return Exit.INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0
