"""The settings of a process that a backend may leave changed, and what becomes of each."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _device

from torchstone.core import float_errors
from torchstone.device import floating_point, modes

_C: Any = torch._C
_backends: Any = torch.backends


@dataclass(frozen=True, eq=False)
class Setting:
    read: Callable[[], Any]
    write: Callable[[Any], object]
    #: What a report says of a changed value.
    describe: Callable[[Any], str]
    #: A kernel that leaves it changed alters what its caller computes next, and so fails.
    fails: bool = True
    #: A statement that puts PyTorch's default back, for a script.
    undo: str | None = None


def _switch(name: str) -> Callable[[Any], str]:
    return lambda is_on: f"{name} is {'on' if is_on else 'off'}"


def _attribute(path: str, *, fails: bool = False) -> Setting:
    """One of `torch.backends`."""
    *owners, name = path.split(".")
    owner = _backends
    for each in owners:
        owner = getattr(owner, each)
    describe = f"torch.backends.{path} is {{}}".format
    return Setting(partial(getattr, owner, name), partial(setattr, owner, name), describe, fails)


#: Inference mode has no setter, only guards, and one that is freed undoes itself.
_guards: list[Any] = []


def _write_inference_mode(is_on: bool) -> None:
    _guards.append(torch.inference_mode(is_on))
    _guards[-1].__enter__()


def _write_default_device(device: torch.device | None) -> None:
    modes.put_on([pair for pair in modes.take_off() if not isinstance(pair[1], _device.DeviceContext)])
    _device.CURRENT_DEVICE = torch._GLOBAL_DEVICE_CONTEXT.device_context = None
    torch.set_default_device(device)


_AUTOCAST_TYPES = ("cpu", "cuda", "xpu", "mps", "xla", "hpu", "privateuseone")
_HAS_MPS = _backends.mps.is_built()  # which the quick question leaves out


def _read_autocast() -> tuple[str, ...]:
    is_any = _C._is_any_autocast_enabled() or _HAS_MPS
    return tuple(filter(torch.is_autocast_enabled, _AUTOCAST_TYPES)) if is_any else ()


def _write_autocast(enabled: tuple[str, ...]) -> None:
    for device_type in _AUTOCAST_TYPES:
        torch.set_autocast_enabled(device_type, device_type in enabled)
    torch.clear_autocast_cache()


def _write_autocast_dtypes(dtypes: list[torch.dtype]) -> None:
    for device_type, dtype in zip(_AUTOCAST_TYPES, dtypes, strict=True):
        torch.set_autocast_dtype(device_type, dtype)


#: Each before those that inherit from it.
_PRECISIONS = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]


def use_full_precision() -> None:
    """Some of these shortcuts are on by default, and the budgets admit none of them."""
    torch.set_float32_matmul_precision("highest")
    _backends.cudnn.allow_tf32 = False
    _backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    _backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def _read_precisions() -> list[str]:
    """PyTorch's older switches write these too."""
    return [_C._get_fp32_precision_getter(*key) for key in _PRECISIONS]


def _write_precisions(values: list[str]) -> None:
    torch.set_float32_matmul_precision("highest")
    _backends.cudnn.allow_tf32 = False
    for key, value in zip(_PRECISIONS, values, strict=True):
        _C._set_fp32_precision_setter(*key, value)


def _describe_precisions(values: list[str]) -> str:
    reduced = " or ".join(sorted(set(values) - {"none", "ieee"}))
    return f"the float32 matmul precision is {reduced or 'set anew'}"


def _read_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return None


def _write_directory(path: str | None) -> None:
    with suppress(OSError):
        os.chdir(path or "/")


def _warnings_raise() -> bool:
    """Libraries add filters of their own as they load, which do no harm."""
    broad = (Warning, UserWarning, RuntimeWarning, DeprecationWarning, FutureWarning)
    for action, message, category, module, _ in warnings.filters:
        if not message and not module and category in broad and (action == "error" or category is Warning):
            return action == "error"
    return False


FLOATING_POINT = Setting(
    floating_point.read, floating_point.write, lambda x: ", ".join(floating_point.departures(x))
)
#: What arithmetic on the host depends on. What a backend has set holds during its operators' calls alone.
ARITHMETIC = (
    FLOATING_POINT,
    Setting(
        float_errors.handling,
        lambda x: np.seterr(**x),
        lambda _: "NumPy's error state is changed",
        fails=False,
    ),
)

MODES = Setting(modes.count, modes.trim, lambda _: "a torch function mode or dispatch mode is on")
#: Cases state what holds under PyTorch's defaults, so these are put back. They are read around each subcase.
#: Putting one back may put back those after it.
SWITCHES = (
    Setting(
        torch.is_inference_mode_enabled,
        _write_inference_mode,
        _switch("inference mode"),
        undo="(no_inference := torch.inference_mode(False)).__enter__()",
    ),
    Setting(
        torch.is_grad_enabled, _C._set_grad_enabled, _switch("grad mode"), undo="torch.set_grad_enabled(True)"
    ),
    Setting(
        _C._is_fwd_grad_enabled,
        _C._set_fwd_grad_enabled,
        _switch("forward-mode AD"),
        undo="torch._C._set_fwd_grad_enabled(True)",
    ),
    Setting(
        _C._get_default_device,
        lambda _: torch.set_default_tensor_type(torch.FloatTensor),
        "the default tensor type is of {}".format,
        undo="torch.set_default_tensor_type(torch.FloatTensor)",
    ),
    Setting(
        torch.get_default_dtype,
        torch.set_default_dtype,
        "the default dtype is {}".format,
        undo="torch.set_default_dtype(torch.float32)",
    ),
    Setting(
        partial(getattr, _device, "CURRENT_DEVICE"),
        _write_default_device,
        "the default device is {}".format,
        undo="torch.set_default_device(None)",
    ),
    Setting(
        _read_autocast,
        _write_autocast,
        _switch("autocast"),
        undo="torch.set_autocast_enabled('cpu', False); torch.set_autocast_enabled(device.type, False)",
    ),
    Setting(
        torch.get_deterministic_debug_mode,
        torch.set_deterministic_debug_mode,
        _switch("use_deterministic_algorithms"),
        undo="torch.use_deterministic_algorithms(False)",
    ),
    Setting(
        torch.is_anomaly_enabled,
        torch.set_anomaly_enabled,
        _switch("anomaly detection"),
        undo="torch.set_anomaly_enabled(False)",
    ),
)

#: These are put back too, and read after each case: no reference in double precision depends on them.
OTHER_SWITCHES = (
    Setting(
        _read_precisions,
        _write_precisions,
        _describe_precisions,
        undo="torch.set_float32_matmul_precision('highest')",
    ),
    _attribute("cuda.matmul.allow_fp16_reduced_precision_reduction", fails=True),
    _attribute("cuda.matmul.allow_bf16_reduced_precision_reduction", fails=True),
    _attribute("cuda.matmul.allow_fp16_accumulation", fails=True),
    Setting(
        _warnings_raise, lambda _: warnings.simplefilter("ignore"), lambda _: "warnings raise", fails=False
    ),
)


def _attention(kernel: str) -> Setting:
    read, write = (getattr(_backends.cuda, x.format(kernel)) for x in ("{}_sdp_enabled", "enable_{}_sdp"))
    return Setting(read, write, _switch(f"{kernel} attention"), fails=False)


#: A backend may need these as it has set them, and has them so while the device is in use.
PREFERENCES = (
    # The path stays out of the results, which are to be the same wherever they were made.
    Setting(_read_directory, _write_directory, lambda _: "the working directory is changed"),
    Setting(
        torch.get_num_threads, torch.set_num_threads, lambda _: "the number of threads is changed", False
    ),
    Setting(
        _C._is_multithreading_enabled, _C._set_multithreading_enabled, _switch("autograd's threading"), False
    ),
    Setting(
        lambda: list(map(torch.get_autocast_dtype, _AUTOCAST_TYPES)),
        _write_autocast_dtypes,
        lambda _: "autocast's dtype is changed",
        fails=False,
    ),
    Setting(
        _backends.mha.get_fastpath_enabled,
        _backends.mha.set_fastpath_enabled,
        _switch("the fast path of attention modules"),
        fails=False,
    ),
    *map(_attribute, ("mkldnn.enabled", "cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic")),
    *map(_attention, ("flash", "mem_efficient", "math", "cudnn")),
)
