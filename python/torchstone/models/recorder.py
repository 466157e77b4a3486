"""`record_calls`, which writes the ATen calls of a block of code to a recording."""

import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from torchstone.core.errors import TorchstoneError, UnverifiedError, UsageError, printable
from torchstone.models import recordings
from torchstone.models.format import FORMAT, MOST_CHARACTERS, RecordedCall, Recording
from torchstone.models.observer import Observer

_MOST_NAMED = 8
_RECORDING = threading.Lock()


@contextmanager
def record_calls(
    path: str | os.PathLike[str], *, name: str | None = None, description: str = "", setup: bool = True
) -> Iterator[None]:
    """Notes each distinct ATen call of the block in `path`, for `torchstone run --model`.

    `name` is part of the ids of its cases, and defaults to the file's. Without `setup`, calls that build,
    initialise, load or move a model are left out. If the block raises, the calls until then are written.
    """
    target = Path(path).absolute()  # the block may change the directory
    name = _name_for(target) if name is None else name
    draft = Recording(FORMAT, name, description, str(torch.__version__), "cpu", (RecordedCall("aten::mm"),))
    recordings.decode(recordings.encode(draft), f"cannot record to {path}")
    _check_target(target)
    if not _RECORDING.acquire(blocking=False):
        raise UsageError("calls are being recorded already, and recordings do not nest")
    process, observer = os.getpid(), Observer(setup=setup)
    try:
        with observer.watching():
            yield
    except BaseException as error:
        if os.getpid() == process:
            has_failed = not (isinstance(error, SystemExit) and error.code in (0, None))
            try:
                _save(observer, draft, target, has_failed=has_failed)
            except TorchstoneError as problem:
                if not has_failed:
                    raise problem from None
                _tell(str(problem))
        raise
    else:
        if os.getpid() == process:  # and not a child that the block has forked
            _save(observer, draft, target, has_failed=False)
    finally:
        _RECORDING.release()


def _name_for(path: Path) -> str:
    name = re.sub(r"[^\w.+-]+", "-", path.name.removesuffix(".json"), flags=re.ASCII).strip("_.+-")
    return name[:MOST_CHARACTERS] or "model"


def _check_target(path: Path) -> None:
    """Before the model runs, which may take hours."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_taken = path.exists() and (not path.is_file() or path.stat().st_size > 0)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    if not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its directory is not writable")
    if is_taken and not (path.is_file() and _is_recording(path)):
        raise UsageError(f"{path} exists and is not a recording; move it, or choose another file")


def _is_recording(path: Path) -> bool:
    try:
        recordings.load(str(path))
    except UsageError:
        return False
    return True


def _save(observer: Observer, draft: Recording, path: Path, *, has_failed: bool) -> None:
    for reason in sorted({reason for _, reason in observer.left_out}):
        counts = Counter({op: n for (op, why), n in observer.left_out.items() if why == reason})
        _tell(f"left out ({reason}): {_listing(counts)}")
    if not observer.elements:
        raise UnverifiedError(f"no ATen call was noted, so {path} was not written")
    # Beside an accelerator, the CPU prepares data. The meta device may be the model's, or its first stop.
    device = max(observer.elements, key=lambda x: (x not in ("cpu", "meta"), observer.elements[x]))
    for other in sorted(observer.elements.keys() - {device}):
        counts = Counter[str]()
        for call in observer.tallies[other].calls():
            counts[call.op] += call.count
        _tell(f"left out (on {other}, and the model is on {device}): {_listing(counts)}")
    tally = observer.tallies[device]
    if tally.thinned:
        _tell(f"left out (like others but for a scalar or a size): {_listing(tally.thinned)}")
    calls = tally.calls()
    recordings.write(Recording(FORMAT, draft.name, draft.description, draft.torch, device, calls), path)
    operators = len({call.op for call in calls})
    _tell(f"wrote {path}: {len(calls):,} distinct calls of {operators:,} overloads, on {device}")
    if has_failed:
        _tell("the recording is incomplete: it has only the calls until the failure")


def _listing(counts: Counter[str]) -> str:
    named = [f"{op} ×{n:,}" for op, n in counts.most_common(_MOST_NAMED)]
    more = f", and {len(counts) - _MOST_NAMED} more" if len(counts) > _MOST_NAMED else ""
    return ", ".join(named) + more


def _tell(notice: str) -> None:
    print("torchstone:", printable(notice), file=sys.stderr)
