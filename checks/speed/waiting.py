"""`sim`, with calls that wait as those on a GPU do: the host sleeps, and other processes' work goes on."""

import time

import torchstone.sim  # noqa: F401

#: The median for a subcase on an H100 that is shared by 14 processes.
SECONDS = 0.005


def synchronize():
    time.sleep(SECONDS)
