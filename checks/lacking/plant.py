"""For `--import`: the simulated device, without the capabilities that TORCHSTONE_LACKS lists with commas."""

import os

from lacking import rules, watch  # noqa: F401
from torchstone.core.vocabulary import Capability

watch.lacks.update(map(Capability, os.environ["TORCHSTONE_LACKS"].split(",")))
watch.Watch().__enter__()
