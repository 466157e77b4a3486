"""For `--import`: sums the time that a worker spends inside the calls under test, in the file `seconds`."""

import os
import time

from torchstone.device import device

_file = os.open("seconds", os.O_WRONLY | os.O_CREAT)


class Stopwatch:
    total = 0.0

    def __enter__(self):
        self.started = time.perf_counter()

    def __exit__(self, *exception):
        self.total += time.perf_counter() - self.started
        os.pwrite(_file, b"%20.6f" % self.total, 0)


def _init(self, name, original=device.Device.__init__):
    original(self, name)
    self.watcher = Stopwatch()


# Each case then fails as tampered with, as it should. Only the time counts here.
device.Device.__init__ = _init
