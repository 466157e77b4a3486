"""Generates faults: each mechanism in each ATen operator where a public call shows that it changes a result.

The overload, dtype and site of a fault are the first that have a witness, in a seeded order.
"""

import contextlib
import re
import resource
import signal
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from faults.fault import attempt, intercept
from faults.isolation import CRASHED, in_fork
from faults.kernel import is_composite, overload_named
from faults.mechanisms import MECHANISMS, generated
from faults.observation import differ, observe
from torchstone.catalogue.calls import Form
from torchstone.core import dtypes, ids
from torchstone.device.device import Device
from torchstone.device.tracer import aten_overloads
from torchstone.operators.families import catalogue

#: These compute nothing, or are the transfers that a witness itself is made with.
_NOT_KERNELS = re.compile(
    r"(new_)?empty|copy_?$|_to_copy|_local_scalar|resize|set_|is_|sym_|_has_|_pin_|lift|_efficientzero"
    r"|_unsafe_view|unsafe_split|_new_zeros_with|_fw_primal|_make_dual|_assert|_linalg_check|_test_"
)
_SAMPLES, _TRIES = 4, 6
#: These act only in samples that have a certain argument, so more are looked at.
_RARE = {"ignored-keyword": 40, "stale-scalar": 40}
#: What one mechanism may take in one operator. An enlarged sample of `outer` or `kron` takes far more.
_MOST_MEMORY, _MOST_SECONDS = 400 * 2**20, 4


def kernels():
    """The overloads that a backend computes."""
    for name in (name.removeprefix("aten::") for name in aten_overloads()):
        op = overload_named(name)
        moves_nothing = op.is_view or torch.Tag.inplace_view in op.tags
        if not (moves_nothing or is_composite(name) or _NOT_KERNELS.match(name.partition(".")[0])):
            yield name


def operator_of(overload):
    packet = overload.partition(".")[0]
    return packet if packet.endswith("__") else packet.removesuffix("_")


class _Search:
    """Sits in every kernel, and either notes where a mechanism could act or lets one fault act."""

    def __init__(self):
        self.fault, self.note = None, None
        intercept(kernels(), self._kernel)

    def _kernel(self, k):
        if self.fault and k.signature.name in self.fault.overloads:
            return attempt(self.fault, k, [])
        if self.note:
            with contextlib.suppress(RuntimeError, TypeError):  # a condition that this dtype cannot be asked
                self.note(k)
        return k.run()

    def observe(self, calls, backward, *, fault=None, note=None):
        """None if the calls are not valid."""
        self.fault, self.note = fault, note
        try:
            return [observe(Device("sim"), call, backward) for call in calls][-1]
        except Exception:
            return None
        finally:
            self.fault = self.note = None


search = cache(_Search)


def _seeded(items, *key):
    return sorted(items, key=lambda item: ids.seed(*key, getattr(item, "label", item)))


def _in_turn(sequences, *key):
    return sorted(sequences, key=lambda calls: ids.seed(*key, calls[-1].label))


@cache
def _owners():
    """An ATen operator with an OpInfo of its own name gets its witnesses from that alone."""
    names = {op.name for op in catalogue().values() if not op.exclusion_reason("sim")}
    spelled = {name.removeprefix("nn.functional.").replace(".", "_"): name for name in sorted(names)}
    return spelled | {name: name for name in names}


def _sequences(op, kind, samples):
    calls = _seeded(samples, op, kind)
    calls.sort(key=lambda call: not all(x.size > 1 for x in call.operands[:1]))
    for call in calls[: _RARE.get(kind, _SAMPLES)]:
        yield from _in_turn(list(MECHANISMS[kind].provoke(call)), op, kind)


def _candidates(op, kind, calls, backward):
    """What the calls give, and each fault that would act in them, with whether it does so in backward."""
    found = {}

    def note(k):
        if _owners().get(operator_of(k.signature.name), op.name) == op.name:
            start = f"{kind}/{k.signature.name}/{dtypes.name_of(k.type)}"
            for site in MECHANISMS[kind].sites(k):
                found.setdefault(f"{start}/{site}", torch._C._current_graph_task_id() != -1)

    clean = search().observe(calls, backward, note=note)
    return clean, found if clean else {}


def _shows(name, calls, backward, clean):
    faulty = search().observe(calls, backward, fault=generated(name))
    if not faulty or not differ(clean, faulty, MECHANISMS[name.partition("/")[0]].roundings):
        return False
    return not differ(clean, search().observe(calls, backward) or [])


def _witnesses_in(op, kind, dtype, samples):
    done, tried = set(), []
    for calls in _sequences(op, kind, samples):
        backward = op.has_derivatives(dtype) and calls[-1].form is Form.FUNCTION
        backward &= not any(np.isnan(x.data).any() for x in calls[-1].operands)
        clean, names = _candidates(op, kind, calls, backward)
        if backward and not clean:
            clean, names = _candidates(op, kind, calls, backward := False)
        operators = {name: operator_of(name.split("/")[1]) for name in names}
        for name in _seeded(names, op):
            if operators[name] in done or tried.count(name) >= _TRIES:
                continue
            tried.append(name)
            if _shows(name, calls, backward, clean):
                done.add(operators[name])
                witness = {"dtype": dtypes.name_of(dtype), "call": repr(calls[-1]), "backward": names[name]}
                yield {"name": name, "operator": operators[name], "op": op.name, **witness}
        if done and done >= set(operators.values()) and kind not in _RARE:
            return


def _witnesses(op, kinds):
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (in_use + _MOST_MEMORY, resource.RLIM_INFINITY))
    samples = cache(op.samples)
    for kind in kinds:
        yield kind
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)
        suitable = _seeded([x for x in op.dtypes("sim") if x in MECHANISMS[kind].dtypes], op, kind)
        # One of any kind, and one in which there are backward kernels.
        later = [dtype for dtype in suitable[1:] if op.has_derivatives(dtype)]
        for dtype in suitable[:1] + (later[:1] if suitable and not op.has_derivatives(suitable[0]) else []):
            yield from _witnesses_in(op, kind, dtype, samples(dtype))


def discover(full_name):
    """The faults that one OpInfo has witnesses for. A crash costs the rest of one mechanism."""
    search()
    op, kinds, found = catalogue()[full_name], list(MECHANISMS), []
    while kinds:
        items = in_fork(partial(_witnesses, op, kinds))
        found += [item for item in items if isinstance(item, dict)]
        begun = [item for item in items if item in kinds]
        kinds = kinds[len(begun) or 1 :] if CRASHED in items else []
    return found
