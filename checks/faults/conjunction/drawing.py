"""Draws the fault of one slot: a witness, facts about it, and damage that shows in it."""

import math
import random
import signal
from contextlib import suppress
from functools import partial

import torch

from faults.conjunction import damage, facts, samples
from faults.conjunction.mechanism import conjunction, description, forms_of, name_of
from faults.conjunction.models import MODELS, call_model
from faults.conjunction.setting import MOST_ELEMENTS
from faults.conjunction.targets import SLOTS
from faults.fault import attempt, intercept
from faults.isolation import CRASHED, in_fork
from faults.kernel import Kernel, tensors_in
from torchstone.core import dtypes, ids
from torchstone.core.arrays import leaves, map_leaves

_USUAL = (torch.float32, torch.bfloat16, torch.float16)
_OTHER = (torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64)
#: How often a source, and then damage, is drawn before the slot or the witness is given up.
_SOURCES, _DAMAGES = 30, 8
#: How many small samples in each dtype are searched for calls of which a fact is false.
_COUNTEREXAMPLES = 16
#: Of CPU time, for one source. Most take a twentieth of this.
_MOST_SECONDS = 4
#: What an enlarged sample raises when it is no longer valid.
_INVALID = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


class _Hook:
    """Sits in a kernel, and passes its calls to whichever function is set."""

    def __init__(self, overload):
        self.handle = Kernel.run
        intercept(forms_of(overload), lambda k: self.handle(k))

    def during(self, function, handle):
        self.handle = handle
        try:
            return function()
        finally:
            self.handle = Kernel.run


class Witness:
    """A copy of one call of a kernel, with its operands' layouts, that can be made again."""

    def __init__(self, k, in_gradient):
        self.signature, self.given, self.in_gradient = k.signature, dict(k.given), in_gradient
        self.dtype = k.type
        self.memory = {id(x): _memory(x) for x in tensors_in(self.given)}
        self.geometry = {id(x): (x.shape, x.stride(), x.storage_offset()) for x in tensors_in(self.given)}

    def kernel(self, device):
        made = {
            key: memory.to(device, copy=True).as_strided(*self.geometry[key])
            for key, memory in self.memory.items()
        }
        return Kernel(self.signature.name, (), map_leaves(lambda x: made.get(id(x), x), self.given))

    def results(self, device="sim"):
        """By position or, if they are gradients, by operand."""
        k = self.kernel(device)
        floats = {n: x for n, x in k.given.items() if isinstance(x, torch.Tensor) and x.is_floating_point()}
        for x in floats.values():
            x.requires_grad_(self.in_gradient)
        result = k.signature.call(k.signature.op, k.given)
        found = dict(enumerate(k.written if result is None else leaves(result)))
        if self.in_gradient:
            incoming = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(result)
            with torch.autograd.set_multithreading_enabled(False):
                result.backward(incoming)
            found = {name: x.grad for name, x in floats.items() if name in self._required()}
        return {site: y.detach().cpu() for site, y in found.items() if y is not None}

    def _required(self):
        return [name for name in self.signature.names if name not in self.signature.defaults]

    def __str__(self):
        def shown(x):
            if id(x) not in self.geometry:
                return x
            shape, strides, offset = self.geometry[id(x)]
            return f"{dtypes.name_of(x.dtype)}{list(shape)} strides {list(strides)} offset {offset}"

        arguments = ", ".join(f"{name}={value}" for name, value in map_leaves(shown, self.given).items())
        return f"{self.signature.name}({arguments[:900]})"


def _memory(x):
    count = x.untyped_storage().nbytes() // x.itemsize
    return x.detach().as_strided([count], [1], 0).to("cpu", copy=True)


def _suits(k, result):
    tensors = tensors_in([k.given, result])
    is_plain = not any(x.is_conj() or x.is_neg() for x in tensors)
    return is_plain and 16 <= max(x.numel() for x in tensors) <= 1.25 * MOST_ELEMENTS


def _source(rng, target):
    """What the source is called, the operator if it has one, and a function that makes its calls."""
    op, models = rng.choice(target.ops), MODELS[target.packet]
    is_other = rng.random() < 0.15
    if models and rng.random() < 0.6:
        model, dtype = rng.choice(models), torch.float64 if rng.random() < 0.05 else rng.choice(_USUAL)
        training = target.is_backward or rng.random() < 0.4
        return f"model {model.__name__}", None, partial(call_model, rng, model, dtype, training)
    supported = samples.dtypes_of(op)
    others = [x for x in _OTHER if x in supported and (dtypes.is_inexact(x) or not target.is_backward)]
    usual = [x for x in _USUAL if x in supported]
    dtype = rng.choice(others if is_other and others else usual or others)
    if dtype.is_floating_point and samples.modules_of(op) and rng.random() < 0.3:
        return f"module sample of {op}", op, partial(samples.call_module, rng, op, dtype, target.is_backward)
    return f"sample of {op}", op, partial(samples.call_operator, rng, op, dtype, target.is_backward)


def _one_call(rng, hook, target, run):
    """Any one of the calls of the kernel that a source makes. None if the source is not valid."""
    calls = []

    def record(k):
        witness = Witness(k, target.in_gradient)
        result = k.run()
        if _suits(k, result):
            calls.append(witness)
        return result

    try:
        hook.during(run, record)
    except _INVALID:
        return None
    # A sample gets the shape of its `out=` from a first call without one.
    with_out = [call for call in calls if facts.form_of(call.signature) == "out"]
    return rng.choice(with_out or calls) if calls else None


def _not_always_true(rng, hook, target, op, candidates):
    """The facts that some valid call of the kernel belies."""
    unrefuted = set(candidates)

    def refute(k):
        false = facts.belied_by(unrefuted, k)
        result = k.run()
        unrefuted.difference_update(false)
        return result

    for name in dict.fromkeys((op, *target.ops[:2])):
        for dtype in (
            x for x in (torch.float32, torch.bfloat16, torch.int64) if x in samples.dtypes_of(name)
        ):
            for _ in range(_COUNTEREXAMPLES):
                with suppress(*_INVALID):
                    call = partial(samples.call_operator, rng, name, dtype, target.is_backward, enlarge=False)
                    hook.during(call, refute)
    # Samples miss some overloads, such as that of `clamp` with numbers.
    for dtype in _USUAL if unrefuted == set(candidates) else ():
        for model in MODELS[target.packet]:
            hook.during(partial(call_model, rng, model, dtype, target.is_backward), refute)
    return [fact for fact in candidates if fact not in unrefuted]


def _error(found, wanted):
    """The largest error, in units of what no reordering of sums explains: 8 roundings or 0.1% of the peak."""
    errors = [0.0]
    for a, b in zip(found, wanted, strict=True):
        if a is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            return math.nan
        if not dtypes.is_inexact(b.dtype):
            errors.append(0.0 if a.equal(b) else math.inf)
        elif (finite := a.isfinite() & b.isfinite()).any():
            a, b = a.where(finite, 0), b.where(finite, 0)
            unit = max(8 * torch.finfo(b.dtype).eps, 1e-3) * b.abs().max().item()
            errors.append((a - b).abs().max().item() / max(unit, 1e-30))
    return max(errors)


def _fault_seen_in(rng, hook, target, witness, op):
    k, clean = witness.kernel("cpu"), witness.results()
    sites = list(clean) if target.shows_all_results else [0]

    def error(found):
        return _error([found.get(site) for site in sites], [clean[site] for site in sites])

    if not error(witness.results("cpu")) <= 1:
        return None
    trigger = facts.conjoined(rng, _not_always_true(rng, hook, target, op, facts.true_of(rng, k)))
    if len(trigger) < 2:
        return None
    for _ in range(_DAMAGES):
        harm = damage.local(rng, sites) if target.in_gradient else damage.drawn(rng, k, trigger, sites)
        name = name_of(target.overload, trigger, harm)
        with suppress(*_INVALID):
            faulty = hook.during(witness.results, partial(attempt, conjunction(name), acted=[]))
            if error(faulty) > 1:
                return name
    return None


def _likeliest_operator(target, witness):
    if target.overload.startswith("convolution"):
        kind = "conv_transpose" if witness.given["transposed"] else "conv"
        return f"nn.functional.{kind}{len(witness.geometry[id(witness.given['weight'])][0]) - 2}d"
    return target.ops[0]


def _draw(seed, slot, attempts):
    target = SLOTS[slot]
    hook = _Hook(target.overload)
    for number in attempts:
        yield number
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        rng = random.Random(ids.seed("conjunction", seed, slot, number))
        torch.manual_seed(rng.getrandbits(32))
        source, op, run = _source(rng, target)
        if not (witness := _one_call(rng, hook, target, run)):
            continue
        op = op or _likeliest_operator(target, witness)
        if name := _fault_seen_in(rng, hook, target, witness, op):
            yield {
                "name": name,
                "description": description(name),
                "source": source,
                "call": str(witness),
                "dtype": dtypes.name_of(witness.dtype),
                "backward": target.is_backward,
                "op": op,
                "ops": list(dict.fromkeys((op, *target.ops))),
            }
            return


def draw(task):
    """The fault of a seed and a slot, or None. A source that crashes or hangs PyTorch is passed over."""
    seed, slot = task
    samples.modules_of(SLOTS[slot].ops[0])  # imported here, once for all the forks
    start = 0
    while start < _SOURCES:
        found = in_fork(partial(_draw, seed, slot, range(start, _SOURCES)))
        if found[-1] != CRASHED:
            return found[-1] if isinstance(found[-1], dict) else None
        start += max(len(found) - 1, 1)
    return None
