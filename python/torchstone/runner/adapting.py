"""Has a device driven as its profile says: with its own barrier, seeding and views."""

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
        device.barrier = _tried("barrier", profile.barrier)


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
