"""The `torchstone` command. It imports torch only once the options are known to be well formed."""

import importlib
import signal
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from torchstone.cli.arguments import parser
from torchstone.cli.streams import forgiving, reserve_descriptors
from torchstone.core.errors import Exit, TorchstoneError, printable

#: What these print is all that they give. The others' status is a verdict, whoever reads their output.
_FILTERS = ("list", "coverage", "baseline", "schema")


def main(arguments: Sequence[str] | None = None) -> int:
    reserve_descriptors()
    with forgiving("stderr"), forgiving("stdout") as output:
        given = parser().parse_args(arguments)
        status = _status_of(given)
        sys.stdout.flush()
        if isinstance(output.error, BrokenPipeError):  # as in `torchstone list | head`
            return status or (128 + signal.SIGPIPE if given.command in _FILTERS else status)
        if output.error:
            print(f"torchstone: cannot write to standard output: {output.error.strerror}", file=sys.stderr)
            return status or Exit.INTERNAL
        return status


def _status_of(given: Namespace) -> int:
    try:
        return importlib.import_module(f"torchstone.cli.commands.{given.command}").main(given)
    except TorchstoneError as error:
        print("torchstone:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception:  # Python's own status for this, 1, would read as a verdict
        traceback.print_exc()
        return Exit.INTERNAL
