"""Backends that `import torch` loads by an entry point. Like any other, they load in workers only."""

import os
import sys
from importlib import metadata

from torchstone.core.errors import UnverifiedError, describe_exception

SWITCH = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_DEFERRED = "TORCHSTONE_AUTOLOAD_DEFERRED"


def defer_installed_backends() -> None:
    """Call this before torch is imported."""
    if os.environ.get(SWITCH, "1") == "1" and "torch" not in sys.modules:
        os.environ.update({SWITCH: "0", _DEFERRED: "1"})


def autoload_facts() -> dict[str, str]:
    """The entry points that a worker will load, if there are any."""
    is_on = os.environ.get(SWITCH, "1") == "1" or _DEFERRED in os.environ
    found = sorted(point.value for point in metadata.entry_points(group="torch.backends")) if is_on else []
    return {"autoloaded": ", ".join(found)} if found else {}


def load_installed_backends() -> None:
    if os.environ.pop(_DEFERRED, None):
        del os.environ[SWITCH]
        try:
            sys.modules["torch"]._import_device_backends()
        except (Exception, SystemExit) as error:
            cause = describe_exception(error.__cause__ or error)
            raise UnverifiedError(
                f"an installed backend does not load: {cause}. `torchstone doctor` says more."
            ) from error
