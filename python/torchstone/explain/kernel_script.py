"""The parts of a script that call a user's kernel."""

import re
from collections.abc import Iterator

from torchstone.device.device import Run
from torchstone.explain import source
from torchstone.kernels.kernel_device import KernelDevice, source_of

GUARD_CHECK = "assert not guards.overrun(), guards.overrun()"


def statements(device: KernelDevice, run: Run, names: source.Names) -> list[str]:
    """They end in `result = …`."""
    path = device.subject.kernel.function
    if not re.fullmatch(r"[\w.]+:[\w.]+", path) or path.startswith("__main__:"):
        raise source.UnscriptableError("the kernel has no name to be imported by")
    kernel = "kernel"
    for wrap in device.wrappers(run.call):
        kernel = f"{wrap.__name__}({kernel})"
    args, kwargs, inputs, seeds = device.arguments(run)
    lines = [
        *(f"{names.of(x)}.requires_grad_()" for x in inputs),
        f"result = {names.call(kernel, args, dict(kwargs))}",
    ]
    if inputs:
        outputs = ", ".join(f"tree_leaves(result)[{n}]" for n in run.call.seeded)
        rest = f"{names.of(inputs)}, {names.of(seeds)}, in_place={device.subject.domain.in_place}"
        lines.append(f"result = gradients_of([{outputs}], {rest})")
    if not device.is_guarded:
        return lines
    guarded = ", ".join(map(names.of, device.guarded_inputs(run)))
    return [f"with GuardedAllocations({guarded}) as guards:", *(f"    {x}" for x in lines)]


def before_imports(device: KernelDevice) -> Iterator[str]:
    yield from ("import mmap", "import os", "import sys", "import tempfile")
    yield from ("from pkgutil import resolve_name", "from typing import Any", "")
    yield "sys.path.append(os.getcwd())"
    if device.subject.kernel.interpreted:
        yield 'os.environ.setdefault("TRITON_INTERPRET", "1")'
    yield ""


def definitions(device: KernelDevice, body: str) -> Iterator[str]:
    yield "from torch.utils._python_dispatch import TorchDispatchMode"
    yield "from torch.utils._pytree import tree_leaves, tree_map_only"
    yield f"\nkernel = resolve_name({device.subject.kernel.function!r})"
    yield from (f"\n\n{text}".rstrip() for text in source_of(body))
