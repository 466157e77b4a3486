"""Public reports of miscompilations, replayed in the simulated compiler.

The triggers are model-labelled from the reports. "(inferred)" marks those that a report leaves partly open.
"""

import ctypes
import functools
import math
from collections import defaultdict

import torch
import torch.nn.functional as F
from torch.fx import Node

from faults.kit import bf16, f16, f32, f64, grad, i8, i16, i32, i64, ones, t, transposed, u8, v
from faults.miscompiling import before_autograd, first_pass, miscompilation, wraps

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten._unsafe_view.default)
PERMUTES = (aten.t.default, aten.transpose.int, aten.permute.default)


def fault(name, report, ops, change, witness):
    miscompilation("compilers_second", name, report, ops, change, witness)


def last_pass(apply):
    """`apply(graph)` comes after the compiler's own passes, which thus see the true aliasing."""

    def make(function, module):
        apply(module.graph)
        module.recompile()
        return module.forward

    return wraps(make)


def value(node):
    """The fake tensor of a node, in an ATen graph or in Dynamo's, or None."""
    found = node.meta.get("val", node.meta.get("example_value")) if isinstance(node, Node) else None
    return found if isinstance(found, torch.Tensor) else None


def is_call(node, *targets):
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def find(graph, *targets):
    return [node for node in graph.nodes if is_call(node, *targets) and value(node) is not None]


def argument(node, position, name, default=None):
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_number(x):
    return isinstance(x, int | float)


def is_input(node):
    return value(node) is not None and node.op == "placeholder"


def is_fixed(*numbers):
    return all(isinstance(number, int) for number in numbers)


def is_static(x):
    return is_fixed(*x.shape, *x.stride())


def is_view(node):
    schema = getattr(node.target, "_schema", None)
    return bool(schema) and not schema.is_mutable and any(result.alias_info for result in schema.returns)


def is_pointwise(node):
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def same_shape(a, b):
    return value(a) is not None and value(b) is not None and str(value(a).shape) == str(value(b).shape)


def same_kind(a, b):
    return same_shape(a, b) and (value(a).dtype, value(a).device) == (value(b).dtype, value(b).device)


def returns(node):
    return [user for user in node.users if user.op == "output"]


def write_back(node):
    """The call that stores the new value of a mutated input."""
    return next((u for u in node.users if is_call(u, aten.copy_.default) and u.args[0] is node), None)


def ancestors(node):
    found, pending = set(), [node]
    while pending:
        fresh = set(pending.pop().all_input_nodes) - found
        found |= fresh
        pending += fresh
    return found


def before(node, function, *args, **kwargs):
    with node.graph.inserting_before(node):
        return node.graph.call_function(function, args, kwargs)


def become(node, function, *args):
    node.op, node.target, node.args, node.kwargs = "call_function", function, args, {}


def called(node):
    """The name of a function or a method in Dynamo's graph."""
    if not isinstance(node, Node) or node.op not in ("call_function", "call_method"):
        return ""
    return getattr(node.target, "__name__", str(node.target)).partition(".")[0]


def without_alpha(node):
    node.kwargs = {name: x for name, x in node.kwargs.items() if name != "alpha"}


def lose_sign_of_zero(graph):
    for node in find(graph, aten.copysign.Scalar, aten.copysign.Tensor):
        if is_number(node.args[1]) and node.args[1] == 0:
            node.update_arg(1, 0.0)


# copysign whose second operand is the Python number -0.0.
fault(
    "copysign-negative-zero-constant",
    "pytorch/pytorch/issues/174172",
    "copysign",
    first_pass(lose_sign_of_zero),
    lambda c: c(lambda x: torch.copysign(x, -0.0))(t(6)),
)


def promote_losses(module):
    for node in list(module.graph.nodes):
        if called(node) not in ("binary_cross_entropy", "huber_loss"):
            continue
        operands = [x for x in node.all_input_nodes if value(x) is not None]
        dtypes = {value(x).dtype for x in operands}
        if len(dtypes) < 2 or not all(dtype.is_floating_point for dtype in dtypes):
            continue
        pair = value(argument(node, 0, "input")), value(argument(node, 1, "target"))
        if any(x is None for x in pair) or (called(node) != "huber_loss" and pair[0].dtype != pair[1].dtype):
            continue
        widest = functools.reduce(torch.promote_types, dtypes)
        for x in operands:
            with module.graph.inserting_before(node):
                node.replace_input_with(x, module.graph.call_method("to", (x, widest)))


# binary_cross_entropy with a weight of a wider dtype, or huber_loss on operands of two dtypes.
fault(
    "mixed-loss-is-promoted",
    "pytorch/pytorch/issues/197098",
    "nn.functional.binary_cross_entropy nn.functional.huber_loss",
    before_autograd(promote_losses),
    lambda c: c(lambda p, y, w: F.binary_cross_entropy(p, y, weight=w))(
        t(3, 4, dtype=bf16).sigmoid(), t(3, 4, dtype=bf16).sigmoid(), t(3, 4).abs()
    ),
)


def return_neutral_operand(graph):
    neutral = {aten.add.Tensor: 0, aten.sub.Tensor: 0, aten.mul.Tensor: 1, aten.div.Tensor: 1}
    for node in find(graph, *neutral):
        x, number = node.args[:2]
        if is_number(number) and number == neutral[node.target] and same_kind(node, x) and not write_back(x):
            for output in returns(node):
                output.replace_input_with(node, x)


def input_after_updating_result(function, x):
    function(x).add_(1)
    return x


# A returned x + 0, x - 0, x * 1 or x / 1 that keeps the dtype of x.
fault(
    "neutral-arithmetic-returns-operand",
    "pytorch/pytorch/issues/197893",
    "add mul div",
    first_pass(return_neutral_operand),
    lambda c: input_after_updating_result(c(lambda x: x / 1.0), t(4)),
)


def half_overwritten(old, new, dims):
    """What a loop in row-major order sees at the mirrored position while it stores `new` over `old`."""
    position = torch.arange(old.numel()).view(old.shape)
    return torch.where((position.flip(dims) < position).to(old.device), new.flip(dims), old.flip(dims))


def flip_in_place(graph):
    for flip in find(graph, aten.flip.default):
        x = flip.args[0]
        store = write_back(x) if is_input(x) else None
        if store is None or not same_kind(store.args[1], x):
            continue
        result, fused = store.args[1], [flip]
        for node in graph.nodes:
            elementwise = is_pointwise(node) or is_call(node, aten.copy.default)
            if elementwise and same_shape(node, x) and any(y in fused for y in node.all_input_nodes):
                fused.append(node)
        if result not in fused or result > store:
            continue
        again = {flip: before(store, half_overwritten, x, result, flip.args[1])}
        needed = ancestors(result) | {result}
        with graph.inserting_before(store):
            for node in fused[1:]:
                if node in needed:
                    again[node] = graph.node_copy(node, lambda y, again=again: again.get(y, y))
        store.update_arg(1, again[result])


# An input is overwritten with a pointwise function of its own flip (inferred).
fault(
    "flip-reads-what-it-overwrote",
    "pytorch/pytorch/issues/101950",
    "flip",
    first_pass(flip_in_place),
    lambda c: c(lambda x: x.copy_(x.flip(0)))(t(6, 2)),
)


def view_without_gaps(x, shape):
    view = x.view(shape)
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    if not x.numel() or span <= x.numel() or view.shape == x.shape:
        return view
    return x.as_strided((x.numel(),), (1,)).view(view.shape)


def reshape_as_if_dense(graph):
    for node in find(graph, *RESHAPES):
        if is_input(node.args[0]) and not is_fixed(*value(node.args[0]).shape):
            become(node, view_without_gaps, *node.args)


# A reshape, possible as a view, of an input that has symbolic sizes and gaps in its memory.
fault(
    "symbolic-reshape-ignores-gaps",
    "pytorch/pytorch/issues/172693",
    "reshape view",
    last_pass(reshape_as_if_dense),
    lambda c: c(lambda x: x.reshape(x.shape[0], 2, -1) + 1, dynamic=True)(t(3, 8, 5)[:, :4]),
)


def laid_out_by(result, other):
    return result.contiguous() if other is None or other.is_contiguous() else result


def forget_first_layout(graph):
    binary = (aten.copysign.Tensor, aten.floor_divide.default, aten.div.Tensor_mode)
    for node in find(graph, *binary, aten.addr.default, aten.put.default):
        other = node.args[1] if node.target in binary else None
        if node.target in binary and not same_shape(node, other):
            continue
        if node.target == aten.div.Tensor_mode and node.kwargs.get("rounding_mode") != "floor":
            continue
        if node.target == aten.addr.default and node.kwargs.get("beta", 1) != 0:
            continue
        for output in returns(node):
            output.replace_input_with(node, before(output, laid_out_by, node, other))


# A returned copysign, floor division, addr(beta=0) or put of which only the first operand is permuted.
fault(
    "layout-of-first-operand-lost",
    "pytorch/pytorch/issues/198364",
    "copysign floor_divide addr",
    last_pass(forget_first_layout),
    lambda c: c(torch.copysign)(transposed(t(5, 6)), t(5, 6)).stride(),
)


def reject_stale_stride(graph):
    for node in find(graph, aten.view.dtype):
        copy = node.args[0]
        if not is_call(copy, aten.clone.default) or (source := value(copy.args[0])) is None:
            continue
        if copy.kwargs.get("memory_format") != torch.contiguous_format or not source.ndim:
            continue
        if source.dtype.itemsize != value(node).dtype.itemsize and str(source.stride(-1)) not in ("0", "1"):
            raise RuntimeError("a view with another element size needs a last stride of 1")


# view(dtype) to another element size, right after contiguous() of a transposed tensor (inferred).
fault(
    "bitcast-after-contiguous-raises",
    "pytorch/pytorch/issues/185515",
    "view contiguous",
    first_pass(reject_stale_stride),
    lambda c: c(lambda x: x.t().contiguous().view(u8))(t(2, 3)),
)


def is_narrow_arithmetic(node):
    arithmetic = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor)
    return is_call(node, *arithmetic) and value(node) is not None and value(node).dtype in (u8, i8, i16)


def as_c_int(x, dtype):
    return x.to(dtype).to(i32)


def in_c_ints(node, dtype, cast, done):
    if value(node) is None:
        return node
    if (node, dtype) not in done:
        if is_narrow_arithmetic(node) and value(node).dtype == dtype:
            operands = [in_c_ints(x, dtype, cast, done) for x in node.args]
            done[node, dtype] = before(cast, node.target, *operands, **node.kwargs)
        else:
            done[node, dtype] = before(cast, as_c_int, node, dtype)
    return done[node, dtype]


def skip_wrapping(graph):
    for cast in find(graph, aten._to_copy.default):
        x = cast.args[0]
        if is_narrow_arithmetic(x) and value(cast).dtype.itemsize > value(x).dtype.itemsize:
            cast.update_arg(0, in_c_ints(x, value(x).dtype, cast, {}))


# Sums, differences and products of 8-bit or 16-bit integers that overflow and are then widened (inferred).
fault(
    "narrow-integers-do-not-wrap",
    "pytorch/pytorch/issues/109105",
    "mul add to",
    first_pass(skip_wrapping),
    lambda c: c(lambda x, y: (x * 6 + y * 6).to(i32))(v([5, 9, 1], i8), v([20, 30, 2], i8)),
)


def unchecked_celu(x):
    return x.copy_(torch.where(x > 0, x, torch.expm1(x / 0.0) * 0.0))


def accept_zero_alpha(module):
    for node in module.graph.nodes:
        if called(node) == "celu_" or (called(node) == "celu" and argument(node, 2, "inplace") is True):
            x, alpha = argument(node, 0, "input"), argument(node, 1, "alpha", 1)
            if value(x) is not None and is_number(alpha) and alpha == 0:
                become(node, unchecked_celu, x)


# celu in place with alpha = 0, which must raise.
fault(
    "celu-accepts-zero-alpha",
    "pytorch/pytorch/issues/178480",
    "nn.functional.celu",
    before_autograd(accept_zero_alpha),
    lambda c: c(lambda x: torch.celu_(x, 0.0))(t(3, 4)),
)


def scatter_into_input(graph):
    scatters = (aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default)
    blind = (aten.zero.default, aten.fill.Scalar, aten.fill.Tensor, aten.copy.default, aten.copy_.default)
    blind += (aten.zeros_like.default, aten.full_like.default, aten.empty_like.default)
    for node in find(graph, *scatters):
        x = node.args[0]
        store = write_back(x) if is_input(x) else None
        if store is None or store.args[1] is node or node > store:
            continue
        later = [user for user in x.users if node < user < store]
        if all(is_call(user, *blind) and x not in user.args[1:] for user in later):
            for output in returns(node):
                output.replace_input_with(node, x)


def scatter_then_clear(x, source):
    result = torch.slice_scatter(x, source, 0, 1, 3)
    x.zero_()
    return result


# A returned slice, select or diagonal scatter of an input that is then overwritten without being read.
fault(
    "scatter-result-lives-in-overwritten-input",
    "pytorch/pytorch/issues/198094",
    "slice_scatter select_scatter diagonal_scatter",
    first_pass(scatter_into_input),
    lambda c: c(scatter_then_clear)(t(4, 3), t(2, 3)),
)


def first_for_all(result, base, dim):
    if base.stride(dim) or base.size(dim) < 2:
        return result
    return result.copy_(result.narrow(dim, 0, 1).clone().expand_as(result))


def collapse_broadcast_scatter(graph):
    for node in find(graph, aten.slice_scatter.default):
        base, dim = node.args[0], argument(node, 2, "dim", 0)
        if value(base) is None or not is_fixed(dim) or same_shape(base, node.args[1]):
            continue
        if str(value(base).stride(dim)) == "0":
            fresh = before(node, aten.clone.default, base, memory_format=torch.contiguous_format)
            result = before(node, node.target, fresh, *node.args[1:], **node.kwargs)
            become(node, first_for_all, result, base, dim)


# slice_scatter into a tensor that is broadcast along that dimension, as the gradient of a sum is.
fault(
    "slice-scatter-into-broadcast",
    "pytorch/pytorch/issues/183898",
    "slice_scatter sum",
    first_pass(collapse_broadcast_scatter),
    lambda c: grad(c(lambda x, y: torch.slice_scatter(x, y, 0, 1, 4).sum()), t(6), t(3)),
)


def batch_subtractions(graph):
    groups = defaultdict(list)
    for node in find(graph, aten.sub.Tensor):
        if node.kwargs.get("alpha", 1) != 1 and same_shape(*node.args[:2]):
            dtypes = [value(x).dtype for x in node.args[:2]]
            group = groups[str((value(node).shape, dtypes, node.kwargs))]
            if ancestors(node).isdisjoint(group):
                group.append(node)
    for group in groups.values():
        if len(group) >= 5:
            for node in group:
                without_alpha(node)


# Five or more independent subtractions of tensors that share a shape, dtypes and an alpha.
fault(
    "batched-subtractions-drop-alpha",
    "pytorch/pytorch/issues/195442",
    "sub",
    first_pass(batch_subtractions),
    lambda c: c(lambda xs, ys: [torch.sub(x, y, alpha=2) for x, y in zip(xs, ys, strict=True)])(
        [t(2, 2) for _ in range(5)], [t(2, 2) for _ in range(5)]
    ),
)


def index_in_memory_order(graph):
    stored = [node.args[1] for node in find(graph, aten.copy_.default)]
    for node in find(graph, aten.argmin.default, aten.argmax.default):
        source = node.args[0]
        while is_call(source, *PERMUTES):
            source = source.args[0]
        if argument(node, 1, "dim") is None and source in stored and is_pointwise(source):
            node.update_arg(0, source)


# argmin or argmax over all of a transposed view of an input that a pointwise call has updated in place.
fault(
    "arg-reduction-of-mutated-transpose",
    "pytorch/pytorch/issues/174073",
    "argmin argmax",
    first_pass(index_in_memory_order),
    lambda c: c(lambda x: x.tan_().t().argmin())(v([[0.1, -1.0, 0.3], [0.4, 0.5, 0.6]])),
)


def flip_out_of_bounds(graph):
    clone = (aten.clone.default,)
    chain = (RESHAPES, clone, (aten.expand.default,), (aten.unsqueeze.default,), RESHAPES, clone)
    for flip in find(graph, aten.flip.default):
        if value(flip).ndim != 1 or is_fixed(*value(flip).shape) or not flip.args[1]:
            continue
        node = flip.args[0]
        for targets in chain:
            if not is_call(node, *targets):
                break
            if node.target == aten.unsqueeze.default and node.args[1] not in (1, -1):
                break
            node = node.args[0]
        else:
            if value(node) is not None and value(node).ndim > 1 and str(value(node).stride(-1)) != "1":
                become(flip, aten.zeros_like.default, flip.args[0])


# flip of repeat_interleave of a flattened non-contiguous tensor of symbolic size. Stray reads give zeros.
fault(
    "flip-of-interleaved-reads-outside",
    "pytorch/pytorch/issues/190765",
    "flip repeat_interleave",
    first_pass(flip_out_of_bounds),
    lambda c: c(lambda x: x.t().flatten().repeat_interleave(2).flip(0), dynamic=True)(t(2, 2)),
)


def divide_by_whole_window(graph):
    for node in find(graph, aten.avg_pool2d.default):
        kernel = list(node.args[1]) * (2 // len(node.args[1]))
        counts_all = argument(node, 5, "count_include_pad", True)
        if not argument(node, 4, "ceil_mode") or not counts_all or argument(node, 6, "divisor_override"):
            continue
        if is_fixed(*kernel) and math.prod(kernel) <= 25:
            stride, padding = argument(node, 2, "stride", []), argument(node, 3, "padding", [0, 0])
            become(node, node.target, *node.args[:2], stride, padding, True, True, math.prod(kernel))


# Average pooling with ceil_mode whose last window overhangs. Windows over 25 elements are not lowered.
fault(
    "ceil-mode-average-of-whole-window",
    "pytorch/pytorch/issues/100987",
    "nn.functional.avg_pool2d nn.functional.avg_pool1d",
    first_pass(divide_by_whole_window),
    lambda c: c(lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True))(t(1, 1, 6, 6)),
)


def stride_over_compact_copy(x, size, stride, start):
    if x.is_contiguous() or not x.numel():
        return x.as_strided(size, stride, start)
    start = start or 0
    reach = start + 1 + sum(max(n - 1, 0) * step for n, step in zip(size, stride, strict=True))
    return torch.cat([x.reshape(-1), x.new_zeros(reach)]).as_strided(size, stride, start)


def materialize_slice_alone(graph):
    for node in find(graph, aten.as_strided.default):
        source = node.args[0]
        while is_call(source, aten.slice.Tensor, aten.select.int):
            source = source.args[0]
        if source is not node.args[0] and (is_pointwise(source) or is_call(source, aten.repeat.default)):
            become(node, stride_over_compact_copy, *node.args[:3], argument(node, 3, "storage_offset"))


# as_strided of a slice with gaps of a repeat or of another fusible temporary (inferred).
fault(
    "as-strided-sees-only-the-slice",
    "pytorch/pytorch/issues/197431",
    "as_strided repeat",
    last_pass(materialize_slice_alone),
    lambda c: c(lambda x: x.repeat(3, 2)[:, ::2].as_strided((3, 2), (2, 1)))(t(1, 1)),
)


def mutates(node):
    name = called(node)
    augmented = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor")
    return name.endswith("_") or name in ("setitem", *augmented) or {"out", "inplace"} & set(node.kwargs)


def share_memory(a, b):
    plain = all(x is not None and torch._C._has_storage(x) for x in (a, b))
    return plain and torch._C._is_alias_of(a, b)


def forget_input_offset(module):
    nodes = list(module.graph.nodes)
    if any(map(mutates, nodes)):
        return
    external = ("mm", "bmm", "addmm", "matmul", "linear", "conv1d", "conv2d", "conv3d")
    for node in nodes:
        view, source = value(node), node
        while called(source) and source.args and share_memory(view, value(source.args[0])):
            source = source.args[0]
        if source is node or not is_input(source) or called(node) == "as_strided":
            continue
        own, inherited = view.storage_offset(), value(source).storage_offset()
        if not is_static(view) or not is_fixed(own, inherited) or not 0 < inherited < own:
            continue
        if view.dtype != value(source).dtype or view.is_conj() or not view.numel():
            continue
        for user in [u for u in node.users if u.op == "output" or called(u) in external]:
            wrong = before(user, torch.as_strided, source, tuple(view.shape), view.stride(), own - inherited)
            user.replace_input_with(node, wrong)


# A view that starts inside an input with a storage offset, and is returned or goes to a library kernel.
fault(
    "view-forgets-offset-of-input",
    "pytorch/pytorch/issues/93562",
    "select narrow",
    before_autograd(forget_input_offset),
    lambda c: c(lambda x: x.select(1, 2))(t(3, 2, 4)[2]),
)


def spread(x, pad, fill):
    padded = aten.constant_pad_nd.default(x, pad, fill)
    return padded.copy_(x.reshape(())) if min(pad, default=0) >= 0 else padded


def unmask_single_element(graph):
    for node in find(graph, aten.constant_pad_nd.default):
        x = value(node.args[0])
        if x is not None and is_fixed(*x.shape) and x.numel() == 1:
            become(node, spread, *node.args[:2], argument(node, 2, "value", 0))


# Constant padding of a tensor with one element, as in an FFT that is longer than its input (inferred).
fault(
    "padding-repeats-single-element",
    "pytorch/pytorch/issues/143719",
    "fft.fft constant_pad_nd",
    first_pass(unmask_single_element),
    lambda c: c(lambda x: torch.fft.fft(x, 2))(t(1, 1, 1)),
)


def default_scale(scores, query):
    return scores / query.size(-1) ** 0.5


def only_user(node, *names):
    users = list(node.users) if node is not None else []
    fits = len(users) == 1 and called(users[0]) in names and users[0].args[:1] == (node,)
    return users[0] if fits else None


def fuse_attention_without_scale(module):
    for scores in list(module.graph.nodes):
        if called(scores) != "matmul" or len(scores.args) != 2 or value(scores) is None:
            continue
        if value(scores).ndim != 4 or called(scores.args[1]) not in ("transpose", "permute"):
            continue
        scaled = only_user(scores, "div", "truediv")
        weights = only_user(only_user(scaled, "add"), "softmax")
        if weights is None or argument(weights, 1, "dim") not in (-1, 3):
            continue
        constant = len(scaled.args) == 2 and is_number(scaled.args[1]) and not scaled.kwargs
        if constant and only_user(only_user(weights, "dropout") or weights, "matmul"):
            become(scaled, default_scale, scores, scores.args[0])


# Attention written out in four dimensions, with a division by a constant and then an added mask (inferred).
fault(
    "fused-attention-takes-default-scale",
    "pytorch/pytorch/issues/174049",
    "matmul softmax",
    before_autograd(fuse_attention_without_scale),
    lambda c: c(lambda q, k, w, mask: ((q @ k.transpose(-2, -1)).div(0.35) + mask).softmax(-1) @ w)(
        t(1, 2, 3, 4), t(1, 2, 3, 4), t(1, 2, 3, 4), t(3, 3)
    ),
)


def reject_symbolic_fill(graph):
    for node in find(graph, aten.cumsum.default):
        full = node.args[0]
        if not is_call(full, aten.full.default) or value(full) is None:
            continue
        if isinstance(full.args[1], Node) and value(full).dtype != torch.bool:
            raise TypeError("the fill value of a folded cumsum is not a number")


# cumsum of a full() that is not boolean and whose fill value is symbolic.
fault(
    "cumsum-of-symbolic-fill-raises",
    "pytorch/pytorch/issues/193876",
    "cumsum full",
    first_pass(reject_symbolic_fill),
    lambda c: c(lambda n: torch.full((2,), n, dtype=i64, device="sim").cumsum(0), dynamic=True)(3),
)


def delegate_additions(graph):
    if any(node.op == "placeholder" and node.name.startswith("tangents") for node in graph.nodes):
        return
    for node in find(graph, aten.add.Tensor):
        if value(node).dtype in (f16, f32):
            without_alpha(node)


# add with an alpha, in float32 or float16, outside a backward graph.
fault(
    "delegated-add-drops-alpha",
    "pytorch/executorch/issues/11683",
    "add",
    first_pass(delegate_additions),
    lambda c: c(lambda x, y: torch.add(x, y, alpha=10))(t(5), t(5)),
)


def norm_by_own_statistics(x, weight, bias, eps):
    return torch.instance_norm(x, weight, bias, None, None, True, 0.0, eps, False)


def ignore_running_statistics(module):
    orders = {
        F.instance_norm: "input running_mean running_var weight bias use_input_stats momentum eps",
        torch.instance_norm: "input weight bias running_mean running_var use_input_stats momentum eps",
    }
    for node in find(module.graph, *orders):
        given = dict(zip(orders[node.target].split(), node.args, strict=False)) | dict(node.kwargs)
        if given.get("use_input_stats") is False and given.get("running_mean") is not None:
            operands = [given.get(name) for name in ("input", "weight", "bias")]
            become(node, norm_by_own_statistics, *operands, given.get("eps", 1e-5))


# instance_norm that is told to use its running statistics.
fault(
    "instance-norm-ignores-running-statistics",
    "apache/tvm/issues/14926",
    "nn.functional.instance_norm",
    before_autograd(ignore_running_statistics),
    lambda c: c(lambda x, mean, var: F.instance_norm(x, mean, var, use_input_stats=False))(
        t(1, 3, 5), t(3), ones(3)
    ),
)


def narrow_fill_value(graph):
    for node in find(graph, aten.constant_pad_nd.default):
        fill = argument(node, 2, "value", 0)
        if value(node).dtype == f64 and isinstance(fill, float):
            become(node, node.target, *node.args[:2], ctypes.c_float(fill).value)


# Constant padding of a float64 tensor with a value that float32 cannot hold (inferred).
fault(
    "pad-value-goes-through-float32",
    "apache/tvm/issues/15394",
    "nn.functional.pad constant_pad_nd",
    first_pass(narrow_fill_value),
    lambda c: c(lambda x: F.pad(x, (1, 1), value=3e307))(t(2, 2, dtype=f64)),
)


def from_start_of(x, base):
    return x.as_strided(x.shape, x.stride(), 0 if base is None else base.storage_offset())


def skips_rows(x):
    if not is_static(x) or x.ndim < 2 or not x.numel() or x.stride(-1) != 1:
        return False
    if list(x.stride()) != sorted(x.stride(), reverse=True):
        return False
    extents = [size * stride for size, stride in zip(x.shape[1:], x.stride()[1:], strict=True)]
    steps = zip(x.shape, x.stride(), extents, strict=False)
    return any(size > 1 and 0 < extent < stride and stride % extent == 0 for size, stride, extent in steps)


def steps_over_outer_dimension(node):
    dim, step = argument(node, 1, "dim", 0), argument(node, 4, "step", 1)
    return is_fixed(dim, step) and step > 1 and dim % value(node).ndim < value(node).ndim - 1


def drop_offset_of_stepped_rows(graph):
    for node in list(graph.nodes):
        sliced = is_call(node, aten.slice.Tensor) and value(node) is not None
        if (sliced and steps_over_outer_dimension(node)) or (is_input(node) and skips_rows(value(node))):
            for user in list(node.users):
                schema = getattr(user.target, "_schema", None)
                if not schema or is_view(user) or (schema.is_mutable and user.args[:1] == (node,)):
                    continue
                if any("Tensor" in str(result.type) for result in schema.returns):
                    base = node.args[0] if sliced else None
                    user.replace_input_with(node, before(user, from_start_of, node, base))


# A kernel reads a view, an input or a slice, with both an offset and a step in a dimension before the last.
fault(
    "stepped-rows-lose-their-offset",
    "torch-spyre/torch-spyre/issues/2803",
    "add",
    last_pass(drop_offset_of_stepped_rows),
    lambda c: c(lambda x: x + x)(t(9, 4)[1::2]),
)
