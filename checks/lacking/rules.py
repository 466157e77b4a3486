"""What a backend does without each capability. A new capability takes a rule here, and one in `witnesses`."""

import inspect
import linecache
import os
import re
import threading
from functools import partial

import torch
import torch.distributed as dist
from torch import accelerator
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import dlpack

import torchstone.sim as sim
from faults.kernel import overload_named
from lacking.watch import degrades, guard, is_device, lacks, modelled, need, overlooks, refuses, tensors_in
from torchstone.backends.tracing import aten_overloads
from torchstone.core.arrays import leaves
from torchstone.core.vocabulary import Capability
from torchstone.device.modes import without_modes
from torchstone.support.compile import custom_operators

#: No backend can do without `copy_`, and the others write no element.
_NO_FORMS = ("copy_", "requires_grad_", "detach_", "_coalesced_")
_AUGMENTED = re.compile(r"__(i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)|setitem)__")
_BOOKKEEPING = ("._base", ".data", ".grad", "detach", "grad", "_make_dual", "_unpack_dual")
_ABOUT_ELEMENTS = re.compile(
    r"(index(?! k )|target|indices)[^.]*out of (bound|range|DATA)|invalid (max )?index|Class values"
    r"|should be between|tried to access|p_in|invalid multinomial|probability tensor|pivots (passed|given)"
    r"|idx >= 0|not in the valid range|weights cannot be negative",
    re.I,
)
_OF_VALID_CALLS = re.compile(r"out of memory|deterministic|dlpack", re.I)
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def _is_slice(index):
    return not any(isinstance(x, torch.Tensor | list) for x in (index if type(index) is tuple else [index]))


@refuses(Capability.VIEWS)
def _(call):
    return call.name in ("as_strided", "as_strided_") or (
        call.name == "__setitem__" and _is_slice(call.args[1])
    )


@degrades(Capability.VIEWS)
def _(call, tensor):
    copies = tensor._is_view() and call.name not in _BOOKKEEPING
    return tensor.clone(memory_format=torch.contiguous_format) if copies else tensor


@refuses(Capability.LAZY_VIEWS)
def _(call):
    """An operator may make one for a result of its own, but none of an operand."""
    made = [x for x in tensors_in(call.result) if x.is_conj() or x.is_neg()]
    plain = [x for x in call.operands if not (x.is_conj() or x.is_neg())]
    return any(torch._C._is_alias_of(x, operand) for x in made for operand in plain)


@refuses(Capability.MEMORY_FORMAT)
def _(call):
    return call.kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d)


@degrades(Capability.MEMORY_FORMAT)
def _(call, tensor):
    keeps = tensor._is_view() or call.name in (*_BOOKKEEPING, "__deepcopy__") or tensor.is_nested
    return tensor if keeps or _is_wrapped(tensor) else tensor.contiguous()


@refuses(Capability.INPLACE)
def _(call):
    if call.name in _NO_FORMS:
        return False
    named = call.name.endswith("_") and not call.name.endswith("__")
    return named or _AUGMENTED.fullmatch(call.name) or call.kwargs.get("inplace")


@refuses(Capability.OUT)
def _(call):
    return call.kwargs.get("out") is not None


@overlooks(Capability.INDEX_CHECKS)
def _is_about_elements(error):
    return _ABOUT_ELEMENTS.search(str(error)) and not re.search(r"select\(\)|Dimension out", str(error))


@overlooks(Capability.ERROR_CHECKS)
def _(error):
    return not _is_about_elements(error) and not _OF_VALID_CALLS.search(str(error))


@refuses(Capability.BACKWARD)
def _(call):
    return call.name in ("grad", "backward")


@degrades(Capability.DOUBLE_BACKWARD)
def _(call, tensor):
    if call.name == "grad" and call.kwargs.get("create_graph") and tensor.grad_fn:
        tensor.grad_fn.register_prehook(lambda _: need(Capability.DOUBLE_BACKWARD, "a gradient's gradient"))
    return tensor


@refuses(Capability.FORWARD_AD)
def _(call):
    return call.name == "_make_dual"


def _sampler(name, *args, **kwargs):
    overload = overload_named(name)
    given = dict(zip((x.name for x in overload._schema.arguments), args, strict=False)) | kwargs
    if given.get("training", "rrelu" not in name) and given.get("train", True) is not False:
        need(Capability.RANDOM, name)
    return overload(*args, **kwargs)


# Whether a call draws shows only in the kernels that it reaches.
for _name in (name.removeprefix("aten::") for name in aten_overloads()):
    _overload = overload_named(_name)
    _draws = _name == "native_dropout" or any(x.name == "generator" for x in _overload._schema.arguments)
    if _draws and torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{_name}", "CPU"):
        sim.substitute(_name, partial(_sampler, _name))
modelled.add(Capability.RANDOM)

guard(Capability.RANDOM_STATE, sim, "manual_seed", "initial_seed", "get_rng_state", "set_rng_state")


def _manual_seed_all(seed, *, seed_all=sim.manual_seed_all, process=os.getpid()):  # noqa: B008
    """The harness may try this on any device, so it is refused without a note. A loader's workers must."""
    if Capability.RANDOM_STATE in lacks and os.getpid() == process:
        raise NotImplementedError("the device cannot be seeded")
    seed_all(seed)


sim.manual_seed_all = _manual_seed_all


@refuses(Capability.RANDOM_STATE)
def _(call):
    return call.kwargs.get("generator") is not None


_STATISTICS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "reset_peak_memory_stats")
_DEVICES = ("device_count", "device_index", "current_device_index", "set_device_index", "synchronize")
guard(Capability.ACCELERATOR_API, accelerator, *_DEVICES, *_STATISTICS, "empty_cache", "current_stream")
guard(Capability.MEMORY_STATS, accelerator, *_STATISTICS, "empty_cache")
guard(Capability.SEVERAL_DEVICES, accelerator, "device_index", "set_device_index", when=bool)
guard(Capability.STREAMS, accelerator, "current_stream")


@refuses(Capability.SEVERAL_DEVICES)
def _(call):
    return any(x.device.index for x in call.tensors)


@refuses(Capability.STREAMS)
def _(call):
    crosses = len({x.is_cpu for x in tensors_in((call.args, call.result))}) > 1
    return (crosses and call.kwargs.get("non_blocking")) or torch._C._accelerator_getStream(0).stream_id


guard(Capability.PINNED_MEMORY, torch.Tensor, "pin_memory")
guard(Capability.PINNED_MEMORY, torch, "empty", when=lambda *args, **kwargs: kwargs.get("pin_memory"))


def _in_another_thread(*args):
    """Autograd's threads are not Python's."""
    return type(threading.current_thread()) is threading.Thread


refuses(Capability.THREADS)(_in_another_thread)
guard(Capability.THREADS, accelerator, "current_stream", when=_in_another_thread)


@refuses(Capability.SERIALIZATION)
def _(call):
    return call.name in ("__reduce_ex__", "__deepcopy__")


def _on_device(tree):
    return any(is_device(x.device) for x in tensors_in(tree))


guard(Capability.SERIALIZATION, torch, "save", when=lambda thing, *args, **kwargs: _on_device(thing))
# PyTorch asks this even of `torch.autocast(enabled=False)`.
guard(Capability.AUTOCAST, sim, "get_amp_supported_dtype")
guard(Capability.DLPACK, dlpack, "to_dlpack")


@refuses(Capability.DLPACK)
def _(call):
    return call.name == "__dlpack__"


@refuses(Capability.DETERMINISM)
def _(call):
    return torch.are_deterministic_algorithms_enabled()


def _before_module(module, args):
    if not torch.compiler.is_compiling() and _on_device(args):
        if type(module).__module__.startswith("torch.nn."):
            need(Capability.MODULES, type(module).__name__)
        if type(module).__module__.endswith(".training.models"):
            need(Capability.WORKLOADS, type(module).__name__)


def _before_step(optimizer, args, kwargs):
    if _on_device(optimizer.param_groups):
        need(Capability.OPTIMIZERS, type(optimizer).__name__)


torch.nn.modules.module.register_module_forward_pre_hook(_before_module)
register_optimizer_step_pre_hook(_before_step)
modelled.update((Capability.MODULES, Capability.WORKLOADS, Capability.OPTIMIZERS))


@refuses(Capability.FUSED_OPTIMIZERS)
def _(call):
    return re.match(r"_fused_(adam|adagrad|sgd)", call.name)


@refuses(Capability.GRADIENT_SCALING)
def _(call):
    return call.name.startswith("_amp_")


@refuses(Capability.FUNCTION_TRANSFORMS)
def _(call):
    return any(map(_is_wrapped, call.operands))


@refuses(Capability.SPARSE)
def _(call):
    sparse = any(x.layout not in (torch.strided, torch.jagged) for x in tensors_in(call.args))
    return sparse or "sparse" in call.name.removeprefix(".is_sparse")


@refuses(Capability.NESTED)
def _(call):
    return any(x.is_nested for x in call.tensors) or "nested_" in call.name


@refuses(Capability.QUANTIZED)
def _(call):
    return "quantize_" in call.name or any(x.is_quantized for x in tensors_in(call.args))


@refuses(Capability.FLOAT8)
def _(call):
    named = [x for x in leaves((call.args, call.kwargs)) if isinstance(x, torch.dtype)]
    return any("float8" in str(dtype) for dtype in (*named, *(x.dtype for x in call.tensors)))


def _is_own(options):
    return options["backend"] != "aot_eager"


def _calls_custom_operators(traced, **options):
    code = getattr(inspect.getclosurevars(traced).nonlocals["function"], "__code__", None)
    return _is_own(options) and code and custom_operators.are_in(linecache.getlines(code.co_filename))


def _compile(function, *, compile=torch.compile, **options):
    """A compiler takes the whole function, so the calls in it are the backend's own business too."""
    compiled = compile(function, **options)

    def call(*args):
        with without_modes():
            return compiled(*args)

    return call


torch.compile = _compile
guard(Capability.COMPILE, torch, "compile")
guard(Capability.COMPILER, torch, "compile", when=lambda _, **options: _is_own(options))
guard(Capability.DYNAMIC_SHAPES, torch, "compile", when=lambda _, **x: _is_own(x) and x["dynamic"])
guard(Capability.CUSTOM_OPERATORS, torch, "compile", when=_calls_custom_operators)
guard(Capability.COLLECTIVES, dist, "is_backend_available", "init_process_group")
# With a backend to its name, the device is asked for collectives.
dist.Backend.default_device_backend_map["sim"] = "sim"
