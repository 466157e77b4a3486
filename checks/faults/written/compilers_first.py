"""Miscompilations from public bug reports, replayed in the simulated device's compiler.

The triggers are model-labelled from the reports. "(inferred)" marks those that a report only suggests.
"""

import operator

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true as known
from torch.nn import functional as F

from faults.kit import HALVES, NAN, bf16, f32, grad, i8, i16, i32, is_last, last, ones, repeats, t, u8, v
from faults.miscompiling import before_autograd, first_pass, miscompilation

aten = torch.ops.aten

COMPARISONS = (aten.gt, aten.ge, aten.lt, aten.le, aten.eq, aten.ne)
RESHAPES = (aten.view, aten._unsafe_view)
TRANSPOSES = (aten.t, aten.transpose, aten.permute)


def fault(name, report, ops, change, witness):
    miscompilation("compilers_first", name, report, ops, change, witness)


def torch_issue(number):
    return f"pytorch/pytorch/issues/{number}"


def value(node, key="val"):
    """The fake tensor of a node, or None."""
    found = node.meta.get(key) if isinstance(node, Node) else None
    return found if isinstance(found, torch.Tensor) else None


def dtype(node):
    return getattr(value(node), "dtype", None)


def sizes(node):
    """As text, which adds no guards."""
    return None if value(node) is None else [str(size) for size in value(node).shape]


def is_static(x):
    return x is not None and all(isinstance(size, int) for size in x.shape)


def is_call(node, *packets):
    return isinstance(node, Node) and getattr(node.target, "overloadpacket", None) in packets


def is_input(node):
    return isinstance(node, Node) and node.op == "placeholder"


def is_pointwise(node):
    tags = getattr(getattr(node, "target", None), "tags", ())
    return torch.Tag.pointwise in tags or is_call(node, aten.clone, aten._to_copy)


def argument(node, place, name, default=None):
    return node.args[place] if len(node.args) > place else node.kwargs.get(name, default)


def behind(node, *packets):
    """The first value that is not made by one of these operators, following first operands."""
    while is_call(node, *packets):
        node = node.args[0]
    return node


def each(*packets):
    """Makes a compiler change from a function that looks at one call of these operators."""

    def decorate(visit):
        def apply(graph):
            for node in list(graph.nodes):
                if is_call(node, *packets):
                    visit(node)

        return first_pass(apply)

    return decorate


def before(node, function, *args, **kwargs):
    with node.graph.inserting_before(node):
        return node.graph.call_function(function, args, kwargs)


def amend(node, function, *args):
    """Every reader of `node` gets `function(node, *args)`."""
    users = list(node.users)
    with node.graph.inserting_after(node):
        amended = node.graph.call_function(function, (node, *args))
    for user in users:
        user.replace_input_with(node, amended)


def amend_returned(graph, find, function):
    """Where `find` gives an operand for a returned value, `function(value, operand)` is returned."""
    output = graph.output_node()
    results = list(output.args[0])
    names = {node.name.partition("_")[0] for node in graph.nodes if is_input(node)}
    count = len(results)
    if "tangents" in names:
        return
    if "primals" in names:  # The others are saved for the backward graph, which expects their strides.
        metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
        count = getattr(metadata, "num_forward_returns", 0)
    amended = {}
    for result in dict.fromkeys(results[:count]):
        made = result
        while is_pointwise(made) and len(made.all_input_nodes) == 1 and "memory_format" not in made.kwargs:
            made = made.all_input_nodes[0]
        if (operand := find(made)) is not None:
            amended[result] = before(output, function, result, operand)
    if amended:
        output.args = (tuple([amended.get(r, r) for r in results[:count]] + results[count:]),)


def memory_order(x):
    """The dimensions from the outermost to the innermost, or None if that is their own order."""
    order = sorted(range(x.ndim), key=lambda dim: -x.stride(dim))
    long = [dim for dim in order if x.shape[dim] > 1]
    return None if repeats(x) or not x.numel() or long == sorted(long) else order


# Integers


def unwrapped(op, narrow, wide, *args, **kwargs):
    operands = [x.to(narrow).to(i32) if torch.is_tensor(x) else x for x in args]
    return op(*operands, **kwargs).to(wide)


def skip_wrapping(node):
    """Readers that widen or compare a narrow integer get it as it was before it wrapped around."""
    for user in list(node.users):
        if is_call(user, *COMPARISONS):
            wide = i32
        elif is_call(user, aten._to_copy, aten.add, aten.sub, aten.mul, aten.div):
            wide = dtype(user)
        else:
            continue
        if wide is not None and wide.itemsize > dtype(node).itemsize:
            exact = before(node, unwrapped, node.target, dtype(node), wide, *node.args, **node.kwargs)
            user.replace_input_with(node, exact)


# Trigger: add, sub or mul in an integer type narrower than int32, whose result is widened or compared.
@each(aten.add, aten.sub, aten.mul)
def narrow_arithmetic(node):
    if dtype(node) in (u8, i8, i16) and value(node.args[0]) is not None:
        skip_wrapping(node)


fault(
    "narrow-sum-does-not-wrap-before-cast",
    torch_issue(105264),
    "add to",
    narrow_arithmetic,
    lambda c: c(lambda x: (x + x).to(i16))(v([128, 200, 3], u8)),
)


# Trigger: neg of a uint8 constant made in the graph, whose result is widened or compared (inferred).
@each(aten.neg)
def negated_constant(node):
    made = behind(node.args[0], aten._to_copy)
    literal = is_call(made, aten.lift_fresh_copy) and sizes(made) == []
    if dtype(node) == u8 and (literal or is_call(made, aten.full, aten.scalar_tensor)):
        skip_wrapping(node)


fault(
    "negated-unsigned-constant-is-negative",
    torch_issue(161763),
    "neg add",
    negated_constant,
    lambda c: c(lambda x: torch.tensor(9, dtype=u8).neg() + x)(t(2, 3)),
)


def with_zero_lanes(result, x, dims, lowest, is_index):
    dims = [dim % x.ndim for dim in dims] or range(x.ndim)
    if not x.numel() or not any(x.stride(dim) == 1 and x.shape[dim] >= 4 for dim in dims):
        return result
    if not is_index:
        return result.clamp(max=0) if lowest else result.clamp(min=0)
    beaten = x.amin(list(dims)) > 0 if lowest else x.amax(list(dims)) < 0
    return result.masked_fill(beaten.reshape(result.shape), -1)


# Trigger: a minimum or maximum, or its index, of 8-bit integers along 4 or more adjacent elements.
@each(aten.amin, aten.amax, aten.min, aten.max, aten.argmin, aten.argmax)
def idle_lanes(node):
    x = node.args[0]
    if node.target._overloadname == "default" and dtype(x) in (u8, i8) and sizes(x):
        dims = argument(node, 1, "dim")
        dims = [dims] if isinstance(dims, int) else list(dims or ())
        lowest = is_call(node, aten.amin, aten.min, aten.argmin)
        amend(node, with_zero_lanes, x, dims, lowest, is_call(node, aten.argmin, aten.argmax))


fault(
    "byte-extremum-counts-idle-lanes",
    torch_issue(191499),
    "amin amax argmin",
    idle_lanes,
    lambda c: c(lambda x: x.amin())(v([9, 4, 7, 6, 11], u8)),
)


def takes_any_dtype(node):
    if node.op == "output":
        return True
    with_number = is_call(node, aten.add, aten.mul) and type(node.args[1]) in (int, float) and not node.kwargs
    return with_number and all(map(takes_any_dtype, node.users))


def forget_values(node):
    if node.op != "output":
        node.meta.pop("val", None)
        for user in node.users:
            forget_values(user)


# Trigger: any of a uint8 tensor, returned as it is or after arithmetic with numbers.
@each(aten.any)
def any_of_bytes(node):
    if dtype(node) == u8:
        for user in [user for user in node.users if takes_any_dtype(user)]:
            user.replace_input_with(node, before(user, aten.ne.Scalar, node, 0))
            forget_values(user)


fault(
    "any-of-bytes-is-bool",
    torch_issue(198081),
    "any",
    any_of_bytes,
    lambda c: c(lambda x: (x.any(1), x.any() * 150 + 150))(v([[0, 0], [5, 0]], u8)),
)


# Layouts


def contiguous_if_last(result, x):
    return result.contiguous() if is_last(x) else result


def reflected(node):
    pads = (aten.reflection_pad2d, aten.reflection_pad3d, aten.replication_pad2d, aten.replication_pad3d)
    return node.args[0] if is_call(node, *pads) else None


# Trigger: reflection padding, or replication padding (inferred), of a channels-last tensor is returned.
fault(
    "reflection-pad-drops-channels-last",
    torch_issue(179442),
    "nn.functional.pad",
    first_pass(lambda graph: amend_returned(graph, reflected, contiguous_if_last)),
    lambda c: c(lambda x: F.pad(x, (2, 1, 1, 1), mode="reflect"))(last(t(2, 3, 4, 4))).stride(),
)


def ordered_like(result, x):
    order = memory_order(x)
    if order is None or result.ndim != x.ndim or not result.numel():
        return result
    return torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device).copy_(result)


def selected(node):
    return node.args[0] if is_call(node, aten.index_select) else None


# Trigger: index_select of a tensor with permuted dimensions is returned (inferred).
fault(
    "index-select-keeps-permuted-layout",
    torch_issue(168381),
    "index_select",
    first_pass(lambda graph: amend_returned(graph, selected, ordered_like)),
    lambda c: c(lambda x, i: x.permute(1, 2, 0).relu().index_select(0, i))(t(4, 3, 5), v([2, 0])).stride(),
)


# Trigger: as_strided reads the result of rolling a channels-last tensor (inferred).
@each(aten.as_strided)
def strided_roll(node):
    rolled = node.args[0]
    if is_call(rolled, aten.roll):
        node.update_arg(0, before(node, contiguous_if_last, rolled, rolled.args[0]))


fault(
    "as-strided-sees-roll-as-contiguous",
    torch_issue(174963),
    "roll as_strided",
    strided_roll,
    lambda c: c(lambda x: x.roll(1, 0).as_strided((4, 6), (3, 1), 0))(last(t(2, 3, 2, 4))),
)


# Trigger: nearest interpolation of a 5-d channels-last tensor with under 4 channels is returned (inferred).
def nearest_volumes(module):
    output = module.graph.output_node()
    for node in output.all_input_nodes:
        if node.target is F.interpolate and argument(node, 3, "mode", "nearest") == "nearest":
            source = argument(node, 0, "input")
            x = value(source, "example_value")
            if x is not None and x.ndim == 5:
                output.replace_input_with(node, before(output, contiguous_if_narrow, node, source))


def contiguous_if_narrow(result, x):
    narrow = known(x.stride(1) == 1) and known(x.shape[1] > 1) and known(x.shape[1] < 4)
    return result.contiguous() if narrow else result


fault(
    "nearest-interpolation-drops-channels-last",
    torch_issue(183771),
    "nn.functional.interpolate",
    before_autograd(nearest_volumes),
    lambda c: c(lambda x: F.interpolate(x, size=(3, 4, 5)))(last(t(2, 2, 3, 2, 3))).stride(),
)


def index_in_memory(result, op, x, layout):
    order = memory_order(layout)
    return result if order is None else op(x.permute(order).contiguous()).reshape(result.shape)


# Trigger: argmin or argmax over all of a transposed view of an input that the graph has overwritten.
@each(aten.argmin, aten.argmax)
def index_after_mutation(node):
    x = node.args[0]
    if argument(node, 1, "dim") is None and is_call(x, *TRANSPOSES):
        made = behind(x, *TRANSPOSES)
        if any(is_call(user, aten.copy_) and is_input(user.args[0]) for user in made.users):
            amend(node, index_in_memory, node.target, x, x)


fault(
    "argmin-of-mutated-transpose-counts-in-memory",
    torch_issue(163929),
    "argmin argmax t",
    index_after_mutation,
    lambda c: c(lambda x: x.tan_().t().argmin())(v([[0.3, -0.9, 0.1], [0.5, 0.2, 0.7]])),
)


# Trigger: argmin or argmax over all of any pointwise function or copy of a permuted tensor.
@each(aten.argmin, aten.argmax)
def index_after_pointwise(node):
    x = source = node.args[0]
    if argument(node, 1, "dim") is not None or not is_pointwise(x) or not sizes(x):
        return
    while is_pointwise(source):
        source = next((n for n in source.all_input_nodes if sizes(n) == sizes(x)), None)
    if source is not None:
        amend(node, index_in_memory, node.target, x, source)


fault(
    "argmin-of-fused-transpose-counts-in-memory",
    torch_issue(197739),
    "argmin argmax t",
    index_after_pointwise,
    lambda c: c(lambda x: (x.t() + 2).argmin())(v([[0.3, -0.9, 0.1], [0.5, 0.2, 0.7]])),
)


def with_padded_rows(x):
    rows, length = x.shape
    lanes = 128 // x.element_size()
    step = -(-length // lanes) * lanes
    if step == length:
        return x
    return F.pad(x.flatten(), (0, rows * (step - length))).view(rows, step)[:, :length]


# Trigger: a returned row sum or mean of flattened adaptive pooling, rows unaligned and longer than 1024.
@each(aten.sum, aten.mean)
def pooled_rows(node):
    flat, x = node.args[0], value(node.args[0])
    if not is_call(flat, *RESHAPES) or not is_call(flat.args[0], aten._adaptive_avg_pool2d):
        return
    if not is_static(x) or x.ndim != 2 or x.shape[0] < 2 or x.shape[1] <= 1024:
        return
    if list(argument(node, 1, "dim") or ()) in ([1], [-1]) and any(u.op == "output" for u in node.users):
        node.update_arg(0, before(node, with_padded_rows, flat))


fault(
    "pooled-rows-are-read-with-padded-stride",
    torch_issue(179931),
    "nn.functional.adaptive_avg_pool2d flatten sum",
    pooled_rows,
    lambda c: c(lambda x: F.adaptive_avg_pool2d(x, 5).flatten(1).sum(-1))(t(2, 43, 6, 6)),
)


def as_block(x, dim, start, end):
    start, end, _ = slice(start, end).indices(x.shape[dim])
    part = x.narrow(dim, start, max(end - start, 0))
    if not part.numel():
        return part
    first = start * (x.numel() // x.shape[dim])
    return x.flatten()[first : first + part.numel()].reshape(part.shape)


# Trigger: two or more slices along one dimension of an unsqueezed tensor feed pointwise calls (inferred).
@each(aten.unsqueeze)
def sibling_slices(node):
    parts = [user for user in node.users if is_call(user, aten.slice) and argument(user, 4, "step", 1) == 1]
    parts = [part for part in parts if sizes(part) != sizes(node)]
    if len({str(part.args) for part in parts}) < 2 or len({argument(p, 1, "dim", 0) for p in parts}) > 1:
        return
    for part in parts:
        bounds = argument(part, 1, "dim", 0), argument(part, 2, "start"), argument(part, 3, "end")
        for user in [user for user in part.users if is_pointwise(user)]:
            user.replace_input_with(part, before(part, as_block, node, *bounds))


def centres(boxes):
    boxes = boxes.unsqueeze(2)
    return (boxes[..., :2] + boxes[..., 2:]) / 2


fault(
    "slices-of-unsqueezed-are-read-as-blocks",
    "openvinotoolkit/openvino/issues/16872",
    "unsqueeze __getitem__",
    sibling_slices,
    lambda c: c(centres)(t(1, 5, 4)),
)


# Mutation


def positions(x):
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def rebuilt(root, swaps, place):
    """`root` computed again just before `place`, with some of the values that it depends on swapped."""
    swaps = dict(swaps)
    for node in sorted(ancestors(root)):
        if node not in swaps and any(operand in swaps for operand in node.all_input_nodes):
            with root.graph.inserting_before(place):
                swaps[node] = root.graph.node_copy(node, lambda operand: swaps.get(operand, operand))
            swaps[node].meta = {}
    return swaps[root]


def ancestors(root, through=lambda node: True):
    found, waiting = {}, [root]
    while waiting:
        if (node := waiting.pop()) not in found:
            found[node] = None
            waiting += node.all_input_nodes if through(node) else []
    return found


def moved_from(node):
    """The tensor whose own elements this call puts at other positions."""
    if is_call(node, aten.flip, aten.roll):
        return node.args[0]
    if is_call(node, aten.slice_scatter):
        part = node.args[1]
        part = behind(part.args[1] if is_call(part, aten.copy) else part, aten.clone)
        if is_call(part, aten.slice) and part.args[0] is node.args[0]:
            return node.args[0]
    return None


# Trigger: an indexed write to an input, then an update of it that reads its other positions.
@each(aten.copy_)
def overlapping_copy_back(node):
    target, update = node.args[:2]
    if not is_input(target) or not isinstance(update, Node):
        return
    for moved in ancestors(update, lambda n: is_pointwise(n) or is_call(n, aten.copy)):
        written = moved_from(moved)
        if not is_call(written, aten.index_put, aten.index_copy, aten.index_add):
            continue
        if written.args[0] is target and (dtype(update), sizes(update)) == (dtype(written), sizes(written)):
            own = before(node, positions, written)
            earlier = before(node, operator.lt, rebuilt(moved, {written: own}, node), own)
            mixed = before(node, torch.where, earlier, rebuilt(moved, {written: update}, node), moved)
            node.update_arg(1, rebuilt(update, {moved: mixed}, node))
            return


def write_then_mirror(x, rows):
    x[rows] = x * 3
    return x.add_(x.flip(0))


fault(
    "copy-back-overtakes-flipped-read",
    torch_issue(198270),
    "index_put flip add",
    overlapping_copy_back,
    lambda c: c(write_then_mirror)(t(4, 2), v([0, 1, 2, 3])),
)


# Trigger: a tensor is assigned at an integer index of a tensor that the graph itself made (inferred).
@each(aten.select_scatter)
def lost_assignment(node):
    base, part = node.args[:2]
    if is_call(part, aten.copy) and is_call(part.args[0], aten.select):
        made = behind(base, aten.select_scatter, aten.select, aten.slice, *RESHAPES)
        if not is_input(made) and not any(n.name.startswith("tangents") for n in node.graph.nodes):
            node.update_arg(1, part.args[0])


def one_difference(x):
    features = x.new_zeros(4)
    features[0] = x[1] - x[4]
    return features


fault(
    "assignment-at-an-index-is-lost",
    "apple/coremltools/issues/1065",
    "select_scatter select",
    lost_assignment,
    lambda c: c(one_difference)(t(6)),
)


# Gradients


def as_at_first_position(result, x, dim):
    if not result.numel() or x.stride(dim) or x.shape[dim] < 2 or repeats(result):
        return result
    return result.copy_(result.narrow(dim, 0, 1).clone())


# Trigger: slice_scatter into a tensor broadcast along the sliced dimension, as the gradient of a sum is.
@each(aten.slice_scatter)
def scatter_into_broadcast(node):
    if is_call(node.args[0], aten.expand):
        amend(node, as_at_first_position, node.args[0], argument(node, 2, "dim", 0))


fault(
    "slice-scatter-into-broadcast-tests-one-position",
    torch_issue(180771),
    "slice_scatter sum",
    scatter_into_broadcast,
    lambda c: grad(c(lambda x, y: x.slice_scatter(y, 0, 0, 3).sum()), t(7), t(3)),
)


def without_rounded_bounds(result, x, low, high):
    low, high = (torch.tensor(bound, dtype=torch.float64).to(x.dtype).item() for bound in (low, high))
    return result.masked_fill_((x <= low) | (x >= high), 0)


# Trigger: the gradient of hardtanh in 16 bits, at an element that equals a bound rounded inwards.
@each(aten.hardtanh_backward)
def rounded_bounds(node):
    if dtype(node.args[1]) in HALVES and len(node.args) == 4:
        amend(node, without_rounded_bounds, *node.args[1:])


fault(
    "hardtanh-gradient-rounds-its-bounds",
    torch_issue(185472),
    "nn.functional.hardtanh",
    rounded_bounds,
    lambda c: grad(c(lambda x: F.hardtanh(x, -0.7, 0.7)), v([0.7, 0.1, -0.7], bf16)),
)


# Other values


# Trigger: threshold with a limit or a replacement other than zero.
@each(aten.threshold)
def threshold_as_relu(node):
    node.args, node.kwargs = (node.args[0], 0, 0), {}


fault(
    "threshold-is-relu",
    "apache/tvm/issues/14805",
    "nn.functional.threshold",
    threshold_as_relu,
    lambda c: c(lambda x: F.threshold(x, 0.5, 4.0))(v([-2.0, 0.25, 3.0])),
)


def with_raw_mask(result, mask):
    full = mask.shape[1] // 16 * 16
    result[:, :full].masked_fill_(mask[:, :full], NAN)
    return result


# Trigger: a comparison of a 2-d convolution's result, 16 or more channels, is scaled by a float (inferred).
@each(aten.mul)
def mask_as_float(node):
    mask = node.args[0]
    convolved = is_call(mask, *COMPARISONS) and is_call(mask.args[0], aten.convolution)
    if convolved and isinstance(node.args[1], float) and dtype(node) == f32 and len(sizes(mask) or ()) == 4:
        amend(node, with_raw_mask, mask)


fault(
    "scaled-comparison-of-convolution-is-nan",
    torch_issue(99840),
    "nn.functional.conv_transpose2d gt mul",
    mask_as_float,
    lambda c: c(lambda x, w: (F.conv_transpose2d(x, w) > 0) * 0.25)(t(1, 2, 2, 2), t(2, 18, 2, 2)),
)


def with_stale_rows(result):
    result[1:] = min(1e30, torch.finfo(result.dtype).max)
    return result


# Trigger: a computed matrix is cropped on the right by pad, and only a matrix product reads it (inferred).
@each(aten.constant_pad_nd)
def cropped_in_place(node):
    x, amounts = value(node), list(node.args[1])
    if x is None or x.ndim != 2 or not x.is_floating_point() or len(amounts) < 2:
        return
    if not all(isinstance(n, int) for n in amounts) or amounts[1] >= 0 or amounts[0] or any(amounts[2:]):
        return
    made = behind(node.args[0], *RESHAPES)
    normalised = made.target is operator.getitem and "norm" in str(made.args[0].target)
    readers = [user for user in node.users if user.op != "output"]
    if (normalised or is_pointwise(made)) and len(readers) == 1 and is_call(readers[0], aten.mm, aten.addmm):
        amend(node, with_stale_rows)


def crop_and_project(x, mean, variance, weight):
    return F.linear(F.pad(F.batch_norm(x, mean, variance).flatten(1), (0, -8)), weight)


fault(
    "cropping-pad-before-product-reads-garbage",
    torch_issue(195582),
    "nn.functional.pad nn.functional.batch_norm nn.functional.linear",
    cropped_in_place,
    lambda c: c(crop_and_project)(t(3, 3, 2, 2), t(3), ones(3), t(2, 4)),
)


# Trigger: constant padding with a value other than zero (inferred).
@each(aten.constant_pad_nd)
def padding_value(node):
    node.args, node.kwargs = node.args[:2], {}


fault(
    "constant-pad-ignores-its-value",
    "NVIDIA/TensorRT/issues/3510",
    "nn.functional.pad",
    padding_value,
    lambda c: c(lambda x: F.pad(x, (1, 0, 2, 1), value=3.0))(t(1, 2, 2, 2)),
)


#: For each compiled frame, the factors that were symbolic, as they were then.
FACTORS = {}


# Trigger: the `value` of addcdiv_ or addcmul_ is a Python float that changes from call to call (inferred).
def stale_factor(module):
    trace = torch._guards.CompileContext.current_trace_id()
    if trace is None:
        return
    kept = FACTORS.setdefault(trace.compile_id.frame_id, {})
    if not trace.compile_id.frame_compile_id and not trace.attempt:
        kept.clear()
    for node in module.graph.nodes:
        if str(node.target) != "prims.fma.default":  # What Dynamo turns both into.
            continue
        for place, factor in enumerate(node.args):
            number = factor.meta.get("example_value") if isinstance(factor, Node) else factor
            key = node.name, place, str(value(node, "example_value"))
            symbolic = isinstance(number, torch.SymFloat) and number.node.expr.free_symbols
            if symbolic and number.node.hint is not None:
                kept.setdefault(key, float(number.node.hint))
            elif key in kept and not torch.is_tensor(number):
                node.update_arg(place, kept[key])


def over_steps(step):
    x, top, bottom = ones(2), ones(2), ones(2) * 2
    return [step(x.clone(), top, bottom, rate) for rate in (0.5, 0.25, 0.125, 4.0)]


fault(
    "addcdiv-keeps-an-earlier-factor",
    torch_issue(185382),
    "addcdiv addcmul",
    before_autograd(stale_factor),
    lambda c: over_steps(c(lambda x, top, bottom, rate: x.addcdiv_(top, bottom, value=-rate))),
)


# Valid programs refused


# Trigger: a tensor of another dtype, no larger than the product, is added to the result of mm.
@each(aten.add)
def mixed_addmm(node):
    if len(node.args) != 2 or node.kwargs:
        return
    for product, bias in (node.args, node.args[::-1]):
        fused = is_call(product, aten.mm) and len(product.users) == 1 and sizes(product) == sizes(node)
        if fused and dtype(bias) not in (None, dtype(product)):
            raise RuntimeError(f"the fused addmm got both {dtype(bias)} and {dtype(product)}")


fault(
    "addmm-is-fused-across-dtypes",
    torch_issue(159492),
    "mm add",
    mixed_addmm,
    lambda c: c(lambda x, w, b: F.linear(x, w) + b)(t(3, 4, dtype=bf16), t(2, 4, dtype=bf16), t(3, 2)),
)


# Trigger: diff of a tensor with a symbolic size.
def symbolic_diff(module):
    for node in module.graph.nodes:
        if node.target is torch.diff or (node.op == "call_method" and node.target == "diff"):
            x = value(argument(node, 0, "input"), "example_value")
            if x is not None and not is_static(x):
                raise RuntimeError("diff needs concrete sizes")


def with_two_sizes(function):
    return function(t(3, 4)), function(t(5, 4))


fault(
    "diff-refuses-symbolic-sizes",
    torch_issue(116493),
    "diff",
    before_autograd(symbolic_diff),
    lambda c: with_two_sizes(c(lambda x: torch.diff(x).sum(-1))),
)


# Trigger: a permuted input is both reshaped, which takes a copy, and summed (inferred).
@each(*TRANSPOSES)
def shared_permutation(node):
    copies = [user for user in node.users if is_call(user, aten.clone)]
    reshaped = any(is_call(user, *RESHAPES) for copy in copies for user in copy.users)
    if is_input(node.args[0]) and reshaped and any(is_call(user, aten.sum) for user in node.users):
        raise RuntimeError("a partition hands one of its arguments straight back")


def flat_and_summed(x):
    turned = x.permute(0, 2, 1)
    return turned.reshape(len(x), -1), turned.sum(1)


fault(
    "permute-with-two-readers-is-refused",
    "pytorch/executorch/issues/19152",
    "permute reshape sum",
    shared_permutation,
    lambda c: c(flat_and_summed)(t(2, 4, 3)),
)
