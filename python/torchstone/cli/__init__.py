"""The `torchstone` command. It imports torch only once the options are known to be well formed."""

import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from torchstone.cli.arguments import parser
from torchstone.core.errors import Exit, TorchstoneError, printable


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    given = parser().parse_args(arguments)
    try:
        return importlib.import_module(f"torchstone.cli.commands.{given.command}").main(given)
    except TorchstoneError as error:
        print("torchstone:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # as in `torchstone list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception:  # Python's own status for this, 1, would read as a verdict
        traceback.print_exc()
        return Exit.INTERNAL
