"""The steps of `torchstone doctor`: `doctor_steps.py LOG [DEVICE [MODULE]...]`. Each is noted beforehand."""

import importlib
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchstone.core.errors import TorchstoneError, describe_exception, encodable

#: A name, the check, and what to do if it fails. With a remedy that begins `Optional`, the rest still run.
Step = tuple[str, Callable[[], object], str]


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise TorchstoneError(problem)


def _steps(arguments: list[str]) -> Iterator[Step]:
    yield "import torch", lambda: importlib.import_module("torch").__version__, ""
    if not arguments:
        return
    import torch

    from torchstone.device import gate

    def imports(texts: list[str]) -> list[Step]:
        return [(f"import {text}", partial(gate.import_backend, [text]), "") for text in texts]

    name, *modules = arguments
    yield from imports(modules)
    yield from imports(gate.bundled_modules(name))
    remedy = "The backend must call torch.utils.rename_privateuse1_backend; name its module with --import."
    yield "device name", lambda: torch.device(name), remedy
    device = torch.device(name)
    if device.type == "cuda":  # its gate tells more apart than the steps below can
        yield "driver and GPU", lambda: gate.open_device(name, (), torch.float32).torch, ""
    if device.type != "cpu":
        yield from _registration(torch, device)
    yield from _tensors(torch, device)


def _registration(torch: Any, device: Any) -> Iterator[Step]:
    def count() -> int:
        module = getattr(torch, device.type)
        _require(module.is_available(), f"torch.{device.type}.is_available() is False")
        _require((found := module.device_count()) > (device.index or 0), f"it counts {found}")
        return int(found)

    def accelerator() -> object:
        current = torch.accelerator.current_accelerator()
        _require(current and current.type == device.type, f"the current accelerator is {current}")
        _require(torch.accelerator.is_available(), "torch.accelerator.is_available() is False")
        _require(torch.accelerator.device_count() > 0, "torch.accelerator.device_count() is 0")
        torch.accelerator.synchronize()
        return current

    remedy = "Optional: register one with torch._register_device_module."
    yield f"module torch.{device.type}", lambda: bool(getattr(torch, device.type)) and None, remedy
    yield "device count", count, "Optional: give the module is_available() and device_count()."
    yield (
        "accelerator API",
        accelerator,
        "Optional: a profile can set the capability accelerator_api to false.",
    )


def _tensors(torch: Any, device: Any) -> Iterator[Step]:
    values = torch.arange(12.0).reshape(3, 4)

    def made(tensor: Any) -> object:
        _require(tensor.device.type == device.type, f"the tensor is on {tensor.device}")
        return tensor.device

    def same(tensor: Any, expected: Any) -> None:
        _require(
            torch.equal(found := tensor.cpu(), expected), f"got {found.tolist()}, not {expected.tolist()}"
        )

    remedy = "It needs an allocator, and the kernels empty.memory_format and empty_strided."
    yield "tensor creation", lambda: made(torch.empty(3, 4, device=device)), remedy
    remedy = "It needs the kernel _copy_from, or copy_."
    yield "copy to the device", lambda: made(values.to(device)), remedy
    yield "copy back", lambda: same(values.to(device), values), remedy
    yield "copy on the device", lambda: same(values.to(device).clone(), values), f"Optional. {remedy}"
    remedy = "Optional: without as_strided and copies that follow strides, set the capability views to false."
    yield (
        "strided view",
        lambda: same(values.to(device).as_strided((3, 2), (4, 2), 1), values[:, 1::2]),
        remedy,
    )
    remedy = "Optional, but the negative controls need one of add, mul, neg and clone."
    yield "a kernel", lambda: same(values.to(device) + values.to(device), 2 * values), remedy


def _main(path: str, arguments: list[str]) -> None:
    def note(name: str, state: str, detail: str = "") -> None:
        with open(path, "a", encoding="utf-8") as log:
            print(json.dumps({"name": name, "state": state, "detail": encodable(detail)}), file=log)

    for name, check, remedy in _steps(arguments):
        note(name, "begun")
        try:
            found = check()
        except (Exception, SystemExit) as error:
            optional = remedy.startswith("Optional")
            cause = str(error) if isinstance(error, TorchstoneError) else describe_exception(error)
            if not optional and (error.__cause__ or not isinstance(error, TorchstoneError)):
                traceback.print_exception(error.__cause__ or error, chain=False)
            note(name, "warning" if optional else "FAILED", f"{cause[:300].rstrip('.')}. {remedy}".strip())
            if not optional:
                return
        else:
            note(name, "ok", "" if found is None else str(found))


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2:])
