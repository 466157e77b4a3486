"""Tells a device that is not there from one that is broken."""

from torchstone.errors import UnverifiedError


class AbsentError(UnverifiedError):
    """This machine, or this build of torch, has no such device. A broken one raises the base class."""
