"""What a recorded call costs. All is reckoned from sizes, so that every machine makes the same choices."""

import math

from torchstone.models.replay.aten_calls import AtenCall, TensorSpec

#: The most elements that an oracle may work on. It holds about ten doubles for each.
MOST_WORK = 2**24 + 2**22
#: So many multiplications of a product take about as long as one element does.
_PER_ELEMENT = 32
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation", "_int_mm", "_grouped_mm")
_ATTENTION = "scaled_dot_product_attention"


def _scores(call: AtenCall) -> int:
    return math.prod(call.args[0].shape[:-1]) * call.args[1].shape[-2] if call.packet == _ATTENTION else 0


def _factors(call: AtenCall) -> list[TensorSpec]:
    return (
        call.tensors[:2]
        if call.packet == "_grouped_mm"
        else [x for x in call.args if isinstance(x, TensorSpec)][-2:]
    )


def _multiplications(call: AtenCall) -> int:
    if call.packet in _PRODUCTS:
        left, right = _factors(call)
        return left.size * right.shape[-1]
    if call.packet.startswith("convolution"):
        x, weight, stride = (call.named[name] for name in ("input", "weight", "stride"))
        places = x.size // max(x.shape[1], 1) // (1 if call.named["transposed"] else math.prod(stride))
        return places * weight.size * (2 if call.packet.endswith("_backward") else 1)
    return 2 * _scores(call) * call.args[0].shape[-1] if call.packet == _ATTENTION else 0


def _largest_result(call: AtenCall) -> int:
    """Where it may be far larger than the operands. This takes far less time than the meta device."""
    named = call.named
    if call.packet in _PRODUCTS:
        return _multiplications(call) // max(_factors(call)[0].shape[-1], 1)
    if call.packet == "convolution":
        return _multiplications(call) // max(math.prod(named["weight"].shape[1:]), 1)
    if call.packet == "embedding":
        return named["indices"].size * named["weight"].shape[-1]
    if call.packet == "embedding_dense_backward":
        return named["num_weights"] * named["grad_output"].shape[-1]
    if call.packet == "repeat":
        return named["self"].size * math.prod(named["repeats"])
    sizes = [named.get(name) for name in ("size", "input_sizes", "input_size")]
    broadcast = [
        max(each) for each in zip(*((*x.shape[::-1], *[1] * 8)[:8] for x in call.tensors[:3]), strict=True)
    ]
    is_pointwise = any(tag.name == "pointwise" for tag in call.overload.tags)
    return max(abs(math.prod(x)) if isinstance(x, list) else 0 for x in (*sizes, is_pointwise and broadcast))


def oracle_work(call: AtenCall) -> int:
    """The elements that its oracle holds. Derivatives are taken several times."""
    held = max(sum(x.size for x in call.tensors), _largest_result(call), _scores(call))
    return held * (4 if call.backward else 1)


def run_time(call: AtenCall) -> int:
    """The time to place, make and compare the whole call, in elements."""
    elements = sum(x.size for x in call.tensors) + _largest_result(call) + _scores(call)
    return (elements + _multiplications(call) // _PER_ELEMENT) * (4 if call.backward else 1)


def memory(call: AtenCall) -> int:
    """The bytes of its operands and results."""
    results = () if call.overload.is_view and call.packet != "expand" else filter(None, call.results or ())
    return sum(x.nbytes for x in (*call.tensors, *(() if call.is_in_place else results))) * (
        2 if call.backward else 1
    )
