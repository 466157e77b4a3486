"""`python -m shipped_models [--out DIR] [GLOB]...` records the shipped models again."""

import argparse
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch

from shipped_models import language, others  # noqa: F401
from shipped_models.known_integers import KnownIntegers
from shipped_models.workloads import WORKLOADS, meta_as_accelerator
from torchstone.models.recorder import record_calls
from torchstone.models.recordings import SHIPPED

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=SHIPPED)
parser.add_argument("globs", nargs="*", default=["*"])
given = parser.parse_args()
names = [name for name in WORKLOADS if any(fnmatch(name, glob) for glob in given.globs)]
if not names:
    parser.error(f"no model matches; choose from {', '.join(WORKLOADS)}")

for name in names:
    description, workload = WORKLOADS[name]
    torch.manual_seed(0)
    with meta_as_accelerator(), KnownIntegers():
        workload(partial(record_calls, given.out / f"{name}.json", description=description))
