"""`torchstone record`: runs a script as Python would, and notes its ATen calls."""

import importlib.util
import runpy
import signal
import sys
import threading
from argparse import Namespace
from pathlib import Path

from torchstone.core.errors import Exit, UnverifiedError, UsageError


def main(given: Namespace) -> int:
    script: Path = given.script
    if not script.is_file():
        raise UsageError(f"cannot run {script}: it is not a file")
    # `import_torch` would limit the threads, and so change the script's speed and the order of its sums.
    if importlib.util.find_spec("torch") is None:
        raise UnverifiedError("torch is not installed; install the one that the script needs")
    from torchstone.models.recorder import record_calls

    sys.argv = [str(script), *given.arguments]
    sys.path.insert(0, str(script.resolve().parent))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with record_calls(given.out, setup=False):
            status = _status_of(script)
            # As Python does at its exit: tell idle thread pools to end, and wait for all threads but daemons.
            threading._shutdown()  # type: ignore[attr-defined]
            raise SystemExit(status)
    except SystemExit as ending:
        return int(ending.code or 0)


def _status_of(script: Path) -> int:
    """Runs the script, and reports an error as Python does."""
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(script):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return Exit.INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0
