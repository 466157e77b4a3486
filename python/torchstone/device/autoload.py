"""Backends that `import torch` loads by an entry point. Like any other, they load in workers only."""

import os
import sys

from torchstone.core.errors import UnverifiedError, describe_exception

SWITCH = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_DEFERRED = "TORCHSTONE_AUTOLOAD_DEFERRED"


def defer_installed_backends() -> None:
    """Call this before torch is imported."""
    if os.environ.get(SWITCH, "1") == "1" and "torch" not in sys.modules:
        os.environ.update({SWITCH: "0", _DEFERRED: "1"})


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
