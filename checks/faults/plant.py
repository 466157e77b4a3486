"""For `--import`: the simulated device, and the fault that TORCHSTONE_FAULT names.

With a leading `-`, the fault's kernels are intercepted but left right.
"""

import os

import torchstone.sim  # noqa: F401
from faults.fault import Planted
from faults.registry import named

_name = os.environ["TORCHSTONE_FAULT"]
_planted = Planted(named(_name.removeprefix("-")))
if not _name.startswith("-"):
    _planted.arm()
