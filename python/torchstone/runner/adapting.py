"""Has a device driven as its profile says: with its own barrier, seeding and views."""

import gc
import pkgutil
from collections.abc import Callable
from typing import Any

from torchstone.core.errors import UnverifiedError, describe_exception
from torchstone.device.device import Device
from torchstone.profile.model import Profile


def adapt(device: Device, profile: Profile) -> None:
    device.views_from = profile.views_from
    if profile.seed:
        device.own_seed = _tried("seed", profile.seed, 0)
    if profile.barrier:
        device.barrier = _Barrier(_tried("barrier", profile.barrier))


class _Barrier:
    """A tensor that could not be computed fails every later barrier while it lives, if only in a cycle."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._has_failed = function, False

    def __call__(self) -> None:
        if self._has_failed:
            gc.collect()
        self._has_failed = True
        self._function()
        self._has_failed = False


def _tried(key: str, name: str, *arguments: object) -> Callable[..., Any]:
    """It is called once now, or its fault would be that of every operator."""
    try:
        function = pkgutil.resolve_name(name)
        function(*arguments)
    except (Exception, SystemExit) as error:
        raise UnverifiedError(
            f"cannot call the profile's {key}, {name!r}: {describe_exception(error)}"
        ) from error
    return function
