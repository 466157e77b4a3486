"""Stands in for your backend: one kernel of its own, on the CPU."""

import torch

library = torch.library.Library("aten", "IMPL")
library.impl("neg", lambda x: x * -1, "CPU")
