"""Faults of the runtime: streams, devices, the allocator, generators, serialization and autocast."""

import copy
import io
import pickle
from functools import partial

import torch
from torch import accelerator
from torch.nn import functional as F

from faults.effects import from_start, reads
from faults.kit import *
from faults.registry import declare, neglects, spoils


def after(wait):
    """What the default stream sees of another's work once `wait` has returned."""
    x, side = ones(3), torch.Stream("sim")
    with side:
        x.add_(1)
    wait(side, x)
    return x.cpu()


def poll(waitable):
    while not waitable.query():
        pass


def recorded_twice(side, x):
    event = side.record_event()
    with side:
        x.add_(1)
    event.record(side)
    event.synchronize()


def read_on_its_stream():
    with torch.Stream("sim"):
        return (ones(3) + 1).cpu()


def source_changed():
    source = torch.ones(3)
    with torch.Stream("sim"):
        there = source.to("sim", non_blocking=True)
        source.zero_()
        return there.cpu()


def elsewhere():
    return str(ones(3).to("sim:1").flip(0).device), accelerator.current_device_index()


fault = partial(neglects, "async_stream_device", "runtime")
fault("wait-for-event", lambda: after(lambda side, x: accelerator.current_stream().wait_stream(side)))
fault("synchronize-event", lambda: after(lambda side, x: side.record_event().synchronize()))
fault("synchronize-stream", lambda: after(lambda side, x: side.synchronize()))
fault("synchronize-all-streams", lambda: after(lambda side, x: accelerator.synchronize()))
fault("query-stream", lambda: after(lambda side, x: poll(side)))
fault("query-event", lambda: after(lambda side, x: poll(side.record_event())))
fault("record-again", lambda: after(recorded_twice))
fault("order-copies", read_on_its_stream)
fault("stage-pageable-source", source_changed)
fault("device-guard", elsewhere)
fault("restore-device", elsewhere)
neglects("missing_error_check", "runtime", "refuse-two-devices", lambda: ones(3).dot(ones(3).to("sim:1")))

_kept = []


def growth(function):
    before = accelerator.memory_allocated()
    function()
    return accelerator.memory_allocated() - before


def keeps(make):
    def effect(k):
        _kept.append(make(k))
        return k.run()

    return effect


def once_for_each_scalar(name, make):
    kernels = {}

    def effect(k):
        if k.given[name] not in kernels:
            kernels[k.given[name]] = make()
        return k.run()

    _kept.append(kernels)
    return effect


def peak_after_reset():
    ones(999)
    accelerator.reset_peak_memory_stats()
    return accelerator.max_memory_allocated()


fault = partial(declare, "memory_leak", suite="memory")
neglects("memory_leak", "memory", "free", lambda: growth(lambda: ones(999)), "statistics")
neglects("memory_leak", "memory", "reset-peak", peak_after_reset, "statistics")
fault("sort-workspace", "sort", None, keeps(lambda k: ones(9)), lambda: growth(t(9).sort), hints=("sort",))
fault(
    "scalar-constants",
    "leaky_relu",
    None,
    once_for_each_scalar("negative_slope", lambda: ones(1)),
    lambda: growth(lambda: F.leaky_relu(t(3), 0.3)),
    hints=("nn.functional.leaky_relu",),
)
fault(
    "a-graph-for-each-bound",
    "clamp.out",
    None,
    once_for_each_scalar("min", lambda: b"x" * 800_000),
    lambda: (t(3).clamp(min=0.3), sum(map(len, _kept))),
    hints=("host-leaks",),
)


def seeded():
    torch.manual_seed(2**16)
    return ones(3).uniform_()


def restored():
    ones(3).uniform_()
    torch.sim.set_rng_state(torch.sim.get_rng_state())
    return ones(3).uniform_()


def cloned():
    generator = torch.Generator("sim").manual_seed(1)
    return [ones(3).uniform_(generator=each) for each in (generator.clone_state(), generator)]


fault = partial(neglects, "rng", "random")
fault("whole-seed", seeded)
fault("restore-position", restored)
fault("clone-generator", cloned)


def reloaded(x, **options):
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    back = torch.load(file, **options)
    return back, str(back.device), back.stride()


def tagged_as(tag):
    def tagger(storage):
        return tag if storage.device.type == "sim" else None

    return lambda: torch.serialization.register_package(0, tagger, lambda storage, location: None)


def pickles_by_value():
    original = torch.Tensor._reduce_ex_internal
    torch.Tensor._reduce_ex_internal = lambda x, protocol: original(x.contiguous().clone(), protocol)


def copies_shallowly():
    torch.Tensor.__deepcopy__ = lambda x, memo: x.detach()


fault = partial(spoils, "serialization", "serialization")
fault("unknown-tag", tagged_as("unknown"), lambda: pickle.loads(pickle.dumps(t(3))))
fault("saved-as-on-the-host", tagged_as("cpu"), lambda: reloaded(t(3)))
fault("index-forgotten", tagged_as("sim:1"), lambda: reloaded(t(3)))
fault("views-saved-apart", pickles_by_value, lambda: reloaded(t(3, 4).t()))
fault("shallow-deepcopy", copies_shallowly, lambda: afterwards(lambda x: copy.deepcopy(x).zero_(), t(3)))
declare(
    "serialization",
    "upload-from-start",
    "copy_.default",
    lambda k: not k.self.storage_offset() and not gaps(k.src),
    reads("src", from_start),
    lambda: torch.arange(9.0)[3:].to("sim"),
    suite="serialization",
)


def autocast_policy(change):
    def spoil():
        from torchstone.sim import autocast

        change(autocast)

    return spoil


def under_autocast(function, *operands, dtype=bf16):
    with torch.autocast("sim", dtype):
        return function(*operands)


def caches_casts(policy):
    original, cache = policy.cast, {}

    def cast(x, dtype):
        if not x.requires_grad:
            return original(x, dtype)
        if (id(x), dtype) not in cache:
            cache[id(x), dtype] = x, original(x, dtype)
        return cache[id(x), dtype][1]

    policy.cast = cast


def two_steps(weight):
    under_autocast(torch.mm, t(2, 2), weight)
    weight.detach().mul_(2)
    return under_autocast(torch.mm, t(2, 2), weight)


def always_half(policy):
    original = policy.cast
    policy.cast = lambda x, dtype: original(x, f16 if dtype == bf16 else dtype)


def casts_double(policy):
    policy.cast = lambda x, dtype: x.to(dtype) if x.is_floating_point() else x


def fault(name, change, witness):
    spoils("autocast", "training", name, autocast_policy(change), witness)


fault(
    "attention-unlisted",
    lambda policy: policy.NARROWED.remove("scaled_dot_product_attention"),
    lambda: under_autocast(F.scaled_dot_product_attention, t(1, 2, 4), t(1, 2, 4), t(1, 2, 4, dtype=bf16)),
)
fault(
    "loss-unlisted",
    lambda policy: policy.WIDENED.remove("mse_loss"),
    lambda: under_autocast(F.mse_loss, *t(2, 3, dtype=bf16)),
)
fault("always-float16", always_half, lambda: under_autocast(torch.mm, t(2, 2), t(2, 2)))
fault("double-is-cast", casts_double, lambda: under_autocast(torch.mm, *t(2, 2, 2, dtype=f64)))
fault("stale-weight", caches_casts, lambda: two_steps(t(2, 2).requires_grad_()))
