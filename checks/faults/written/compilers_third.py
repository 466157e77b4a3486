"""Miscompilations replayed from public reports whose issue number leaves 2 when divided by 3.

The triggers are model-labelled from the reports. "(inferred)" marks one that a report does not spell out.
"""

import math
import operator

import torch
import torch.nn.functional as F
from torch.fx import Node
from torch.fx.node import map_arg

from faults.kit import f16, f32, f64, grad, i32, i64, last, ones, repeats, t, transposed, v
from faults.miscompiling import before_autograd, first_pass, miscompilation, wraps

aten = torch.ops.aten

RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.alias.default)


def fault(name, report, ops, change, witness):
    miscompilation("compilers_third", name, report, ops, change, witness)


def example(node):
    return node.meta.get("val", node.meta.get("example_value")) if isinstance(node, Node) else None


def value(node):
    """The fake tensor of a node, if it has one."""
    return example(node) if isinstance(example(node), torch.Tensor) else None


def hint(size):
    """What a size was while tracing, without a guard. None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def static(*numbers):
    return all(type(number) is int for number in numbers)


def argument(node, position, name, default=None):
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_call(node, *targets):
    return isinstance(node, Node) and node.op.startswith("call_") and node.target in targets


def is_input(node):
    return isinstance(node, Node) and node.op == "placeholder"


def is_pointwise(node):
    return isinstance(node, Node) and torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_view(node):
    schema = getattr(node.target, "_schema", None)
    return schema is not None and any(result.alias_info for result in schema.returns)


def has_input(graph, prefix):
    return any(is_input(node) and node.name.startswith(prefix) for node in graph.nodes)


def same_shape(first, second):
    a, b = value(first), value(second)
    return a is not None and b is not None and str(a.shape) == str(b.shape)


def pair(numbers):
    numbers = list(numbers) if isinstance(numbers, (list, tuple)) else [numbers]
    return numbers * 2 if len(numbers) == 1 else numbers


def returned(graph):
    return next(node for node in graph.nodes if node.op == "output")


def visit(graph, targets, change):
    for node in list(graph.nodes):
        if is_call(node, *targets):
            change(node)


def each(*targets):
    """Makes a pass of a function that changes one call of an ATen graph."""
    return lambda change: first_pass(lambda graph: visit(graph, targets, change))


def each_written(*targets):
    """The same for Dynamo's graph."""
    return lambda change: before_autograd(lambda module: visit(module.graph, targets, change))


def reroute(node, function, *extra):
    """The node calls `function(operator, *extra, *args, **kwargs)`."""
    original = node.target

    def rerouted(*args, **kwargs):
        return function(original, *args, **kwargs)

    node.target, node.args = rerouted, (*extra, *node.args)


def after(node, function, *args):
    with node.graph.inserting_after(node):
        return node.graph.call_function(function, args)


# Mutation and aliasing


@each_written("reciprocal_", torch.reciprocal_)
def reciprocal_on_a_copy(node):
    operand = argument(node, 0, "input")
    view = value(operand)
    if view is None or view._base is None:
        return
    inputs = [value(other) for other in node.graph.nodes if is_input(other) and value(other) is not None]
    if any(x is view._base or x._base is view._base for x in inputs):
        return
    node.op, node.target = "call_function", torch.reciprocal
    operand.replace_all_uses_with(node, lambda user: user > node)


def reciprocal_between_views(x):
    rows = x.amin(0).squeeze(0)
    row = rows.squeeze(0)
    rows.reciprocal_()
    return row


# reciprocal_ on a view of an intermediate: the other aliases keep the old values (inferred).
fault(
    "reciprocal-misses-sibling-views",
    "pytorch/pytorch/issues/93824",
    "reciprocal squeeze",
    reciprocal_on_a_copy,
    lambda c: c(reciprocal_between_views)(t(1, 1, 1, 6)),
)


def realigned(x):
    if not isinstance(x, torch.Tensor) or not x.numel() or x.storage_offset() * x.element_size() % 16 == 0:
        return x
    whole = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    return whole.clone().as_strided(x.shape, x.stride(), x.storage_offset())


def copy_misaligned_inputs(function, module):
    written = {node.args[0] for node in module.graph.nodes if is_call(node, aten.copy_.default)}
    mutated = [node in written for node in module.graph.nodes if is_input(node)]
    if not any(mutated):
        return function
    return lambda *args: function(*(realigned(x) if m else x for x, m in zip(args, mutated, strict=True)))


def update_second_row(c):
    x = t(3, 2, 6)
    c(lambda a, b: a.copy_(torch.logaddexp(a, b)))(x[:, 1], t(3, 6))
    return x


# A mutated input that does not start on a 16-byte boundary: a copy of it gets the update (inferred).
fault(
    "misaligned-input-not-updated",
    "pytorch/pytorch/issues/125999",
    "add maximum",
    wraps(copy_misaligned_inputs),
    update_second_row,
)


def without_noops(node):
    sources = dict.fromkeys((*RESHAPES, aten.clone.default, aten.slice.Tensor), 0)
    sources |= {aten.copy.default: 1, aten.slice_scatter.default: 1}
    while is_call(node, *sources):
        source = node.args[sources[node.target]]
        if not same_shape(node, source):
            break
        a, b = value(node), value(source)
        if str((a.dtype, a.device, a.stride())) != str((b.dtype, b.device, b.stride())):
            break
        node = source
    return node


@each(aten.copy_.default)
def copy_read_too_late(node):
    source = without_noops(node.args[1])
    if is_input(source) and any(
        is_call(user, aten.copy_.default) and user.args[0] is source and user < node for user in source.users
    ):
        node.update_arg(1, source)


def snapshot_then_step(old, new):
    old[0:, :] = new[0:, :]
    new.add_(1)


def after_snapshot(c):
    old, new = t(3, 4), t(3, 4)
    c(snapshot_then_step)(old, new)
    return old


# One input receives a plain copy of another, whose own mutation is written back first.
fault(
    "copy-sees-later-mutation",
    "pytorch/pytorch/issues/198131",
    "clone add",
    copy_read_too_late,
    after_snapshot,
)


def piece_of(whole, pieces, position, dim):
    piece = pieces[position]
    start = sum(other.shape[dim] for other in pieces[:position])
    return torch.empty_like(piece).copy_(whole.narrow(dim, start, piece.shape[dim]))


@each(aten.index_put.default)
def pieces_live_in_cat(node):
    cat = node.args[0]
    if not is_call(cat, aten.cat.default) or value(cat) is None:
        return
    pieces, whole = list(cat.args[0]), value(cat)
    if any(x is None or (x.ndim, x.dtype) != (whole.ndim, whole.dtype) for x in map(value, pieces)):
        return
    readers = {piece: [user for user in piece.users if user > node] for piece in pieces}
    for piece, users in readers.items():
        if users and isinstance(piece.target, torch._ops.OpOverload) and not is_view(piece):
            stale = after(node, piece_of, node, pieces, pieces.index(piece), argument(cat, 1, "dim", 0))
            for user in users:
                user.replace_input_with(piece, stale)


def assign_into_cat(x, index):
    head = x.sin()
    both = torch.cat([head, x.cos()])
    both[index] = 7.0
    return both, head * 2


# index_put on the result of cat, and a computed operand of that cat is read afterwards (inferred).
fault(
    "cat-operand-sees-assignment",
    "pytorch/pytorch/issues/177821",
    "cat index_put",
    pieces_live_in_cat,
    lambda c: c(assign_into_cat)(t(3, 2), v([0, 4])),
)


def is_formula(node):
    """Whether an index is arithmetic on arange."""
    if is_call(node, aten.arange.default, aten.arange.start, aten.arange.start_step):
        return True
    if not is_pointwise(node):
        return False
    operands = [other for other in node.all_input_nodes if value(other) is not None]
    return bool(operands) and all(map(is_formula, operands))


def base_of(node):
    while is_call(node, *RESHAPES):
        node = node.args[0]
    return node


@each(aten.index_put.default)
def gather_fused_into_scatter(node):
    target, indices, values = node.args[:3]
    if argument(node, 3, "accumulate") or len(indices) != 1 or not is_formula(indices[0]):
        return
    index = value(indices[0])
    if index is None or index.ndim != 1 or index.dtype not in (i32, i64):
        return
    gathers, steps = [], {}
    for other in node.graph.nodes:
        if other is node:
            break
        if is_call(other, aten.index.Tensor) and list(other.args[1]) == list(indices):
            if base_of(other.args[0]) is base_of(target) and same_shape(other.args[0], target):
                gathers.append(other)
        elif is_pointwise(other) and any(x in gathers or x in steps for x in other.all_input_nodes):
            steps[other] = (other.target, other.args, other.kwargs)
    if values not in steps or not same_shape(values, gathers[0]):
        return
    leaves = list({x: 0 for step in steps for x in step.all_input_nodes if x not in (*steps, *gathers)})

    def one_after_another(op, known, x, indices, *args, **kwargs):
        result, rows = op(x, indices, *args, **kwargs), indices[0]
        rounds, seen = {}, {}
        for position, row in enumerate(rows.tolist()):
            row %= max(len(x), 1)
            seen[row] = seen.get(row, 0) + 1
            rounds.setdefault(seen[row], []).append(position)
        if len(rounds) < 2:
            return result
        result.copy_(x)
        for positions in rounds.values():
            env = dict(zip(leaves, known, strict=True)) | dict.fromkeys(gathers, result[rows])
            for step, (function, operands, options) in steps.items():
                env[step] = function(*map_arg(operands, env.get), **map_arg(options, env.get))
            result[rows[positions]] = env[values][positions].to(result.dtype)
        return result

    reroute(node, one_after_another, leaves)


def bump_repeated(x):
    flat = x.view(-1)
    index = torch.arange(flat.numel(), device=x.device) % 2
    flat[index] = flat[index] + 1.0
    return x


# x[i] = pointwise(x[i]) where i is arithmetic on arange and repeats: each repeat updates again (inferred).
fault(
    "repeated-index-updates-twice",
    "pytorch/pytorch/issues/197582",
    "index_put arange",
    gather_fused_into_scatter,
    lambda c: c(bump_repeated)(t(2, 3)),
)


# Layouts


def write_into_shared_cells(result, x, pick, values, accumulate=False):
    """Fills `result` as if it had the zero strides of `x`. `pick` indexes a tensor of the shape of `x`."""
    cells = x[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.stride())]
    places = torch.arange(cells.numel(), device=x.device).view(cells.shape).expand(x.shape)
    memory = cells.clone(memory_format=torch.contiguous_format).view(-1)
    memory.index_put_((pick(places),), values.to(x.device, x.dtype), accumulate)
    return torch.empty_like(result).copy_(memory[places])


def scatter_diagonal(op, x, source, *args, **kwargs):
    result = op(x, source, *args, **kwargs)
    if not repeats(x) or not source.numel():
        return result
    return write_into_shared_cells(result, x, lambda places: places.diagonal(*args, **kwargs), source)


# diagonal_scatter into an expanded tensor, such as the gradient of a sum: the result keeps the zero strides.
fault(
    "diagonal-scatter-keeps-zero-strides",
    "pytorch/pytorch/issues/182012",
    "diagonal_scatter sum",
    each(aten.diagonal_scatter.default)(lambda node: reroute(node, scatter_diagonal)),
    lambda c: grad(c(lambda x, y: torch.diagonal_scatter(x, y).sum()), t(4, 4), t(4)),
)


def scatter_by_index(op, x, *args, **kwargs):
    result = op(x, *args, **kwargs)
    if not repeats(x) or not x.numel():
        return result
    if op is aten.index_put.default:
        accumulate = args[2] if len(args) > 2 else kwargs.get("accumulate", False)
        return write_into_shared_cells(result, x, lambda p: aten.index(p, args[0]), args[1], accumulate)
    dim, index, values = args
    if not index.numel():
        return result
    if not isinstance(values, torch.Tensor):
        values = x.new_full((), values)
    if kwargs.get("alpha", 1) != 1:
        values = values * kwargs["alpha"]
    where = (*[slice(None)] * (dim % x.ndim), index.reshape(-1))
    return write_into_shared_cells(result, x, lambda p: p[where], values, op is aten.index_add.default)


INDEXED_WRITES = (
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_fill.int_Scalar,
    aten.index_fill.int_Tensor,
    aten.index_put.default,
)

# An out-of-place indexed write into an expanded tensor: the rows that shared memory all get it.
fault(
    "indexed-write-keeps-zero-strides",
    "pytorch/pytorch/issues/183986",
    "index_add index_copy index_fill",
    each(*INDEXED_WRITES)(lambda node: reroute(node, scatter_by_index)),
    lambda c: c(lambda x, i, y: x.expand(4, 3).index_add(0, i, y))(t(1, 3), v([0, 1, 0]), t(3, 3)),
)


def packed(x):
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.clone() if 0 < x.numel() < span else x


def pack_strided_outputs(graph):
    output = returned(graph)
    fills = (aten.copy.default, aten.fill.Scalar, aten.fill.Tensor, aten.slice_scatter.default)
    for node in output.all_input_nodes:
        origin = node
        while is_call(origin, *fills, aten.alias.default):
            origin = origin.args[0]
        if origin is not node and is_call(origin, aten.empty_strided.default, aten.new_empty_strided.default):
            output.replace_input_with(node, after(node, packed, node))


def doubled_with_gaps(x):
    result = torch.empty_strided(x.shape, (8, 1), device=x.device)
    result.copy_(x + x)
    return result


# An output that empty_strided allocated with gaps and the graph filled: it comes back dense.
fault(
    "output-loses-its-gaps",
    "pytorch/pytorch/issues/130394",
    "empty_strided",
    first_pass(pack_strided_outputs),
    lambda c: c(doubled_with_gaps)(t(3, 4)).stride(),
)


def from_storage_start(x):
    if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel() and x.storage_offset():
        return x.as_strided(x.shape, x.stride(), 0)
    return x


# An input with a storage offset is read from the start of its storage.
fault(
    "input-offset-ignored",
    "torch-spyre/torch-spyre/issues/3770",
    "matmul add",
    wraps(lambda function, module: lambda *args: function(*map(from_storage_start, args))),
    lambda c: c(torch.matmul)(t(2, 3, 4), t(4, 4, 5)[2:]),
)


def at_padded_pitch(rows, pitch):
    count, width = rows.shape
    memory = F.pad(rows.reshape(-1), (0, count * (pitch - width)))
    return memory.view(count, pitch)[:, :width]


@each(aten.sum.dim_IntList, aten.mean.dim)
def rows_read_at_padded_pitch(node):
    flat = node.args[0]
    if not is_call(flat, *RESHAPES) or not is_call(flat.args[0], aten._adaptive_avg_pool2d.default):
        return
    rows, pooled = value(flat), value(flat.args[0])
    if rows is None or pooled is None or rows.ndim != 2 or not static(*rows.shape, *pooled.shape):
        return
    (count, width), unit = rows.shape, 128 // rows.element_size()
    over_rows = list(argument(node, 1, "dim") or ()) in ([1], [-1])
    if over_rows and count == pooled.shape[0] > 1 and width > 1024 and width % unit:
        node.update_arg(0, after(flat, at_padded_pitch, flat, width + -width % unit))


# Adaptive pool, flatten, then sum or mean of several rows of over 1024 items, no multiple of 128 bytes.
fault(
    "pooled-rows-read-with-padding",
    "pytorch/pytorch/issues/180956",
    "nn.functional.adaptive_avg_pool2d sum",
    rows_read_at_padded_pitch,
    lambda c: c(lambda x: F.adaptive_avg_pool2d(x, 7).flatten(1).sum(-1))(t(2, 25, 8, 8, dtype=f64)),
)


# Reductions


def indices_of_tiles(op, operands, x, dim, keepdim=False):
    values, indices = op(x, dim, keepdim)
    if x.ndim < 2 or dim % x.ndim != x.ndim - 1 or min(x.shape[-2:]) < 8:
        return values, indices
    strides = [other.stride()[-2:] for other in operands if other.shape[-2:] == x.shape[-2:]]
    if any(a > 1 and b == 1 for a, b in strides) and any(a == 1 and b > 1 for a, b in strides):
        indices = torch.zeros_like(indices)
    return values, indices


def fused_operands(node):
    """The tensors that a run of pointwise operators reads."""
    found, seen, pending = [], set(), [node]
    while pending:
        other = pending.pop()
        if other not in seen and value(other) is not None:
            seen.add(other)
            if is_pointwise(other) and not is_call(other, aten.clone.default):
                pending.extend(other.all_input_nodes)
            else:
                found.append(other)
    return found


@each(aten.max.dim, aten.min.dim)
def tiled_extreme(node):
    if len(operands := fused_operands(node.args[0])) > 1:
        reroute(node, indices_of_tiles, operands)


# max or min along the last dim of a pointwise mix of transposed and row-major operands, 8x8 up (inferred).
fault(
    "mixed-layout-max-indices-zero",
    "pytorch/pytorch/issues/178964",
    "max min add",
    tiled_extreme,
    lambda c: c(lambda a, b: (a + b).max(1).indices)(transposed(t(8, 8)), t(8, 8)),
)


def index_in_memory_order(op, source, reduced, x, dim=None, keepdim=False):
    result = op(x, dim, keepdim)
    if x.ndim < 2 or repeats(source):
        return result
    gone = {d % source.ndim for d in reduced} if x.ndim < source.ndim else ()
    strides = [stride for d, stride in enumerate(source.stride()) if d not in gone]
    if len(strides) != x.ndim:
        return result
    order = sorted(range(x.ndim), key=lambda d: -strides[d])
    return op(x.permute(order).reshape(-1)).view(result.shape)


REDUCTIONS = (
    aten.mean.dim,
    aten.sum.dim_IntList,
    aten.amax.default,
    aten.amin.default,
    aten.var.correction,
    aten.logsumexp.default,
    aten.prod.dim_int,
)


@each(aten.argmax.default, aten.argmin.default)
def flat_index_of_fused_result(node):
    producer = node.args[0]
    if argument(node, 1, "dim") is not None:
        return
    if is_call(producer, *REDUCTIONS):
        dims = argument(producer, 1, "dim")
        reroute(node, index_in_memory_order, producer.args[0], [dims] if static(dims) else list(dims or ()))
    elif is_pointwise(producer):
        reroute(node, index_in_memory_order, producer, [])


# argmax or argmin of a whole reduction or pointwise result whose operand is not row-major.
fault(
    "argmax-counts-in-memory-order",
    "pytorch/pytorch/issues/193751",
    "argmax argmin mean",
    flat_index_of_fused_result,
    lambda c: [c(lambda x: x.mean(-1).argmax())(last(t(3, 4, 5, 6))) for _ in range(3)],
)

CONSTANTS = tuple(
    getattr(aten, pattern.format(name)).default
    for name in ("full", "ones", "zeros")
    for pattern in ("{}", "{}_like", "new_{}")
)


@each(aten.cumsum.default)
def cumsum_without_promotion(node):
    constant = value(node.args[0]) if is_call(node.args[0], *CONSTANTS) else None
    if constant is None or not constant.ndim or node.kwargs.get("dtype") is not None:
        return
    if constant.is_floating_point() or constant.is_complex() or constant.dtype == i64:
        return
    users = list(node.users)
    narrow = after(node, aten.to.dtype, node, constant.dtype)
    wide = after(narrow, aten.to.dtype, narrow, i64)
    for user in users:
        user.replace_input_with(node, narrow if user.op == "output" else wide)


# cumsum of a filled tensor of bools or narrow integers made in the graph keeps that dtype.
fault(
    "constant-cumsum-not-promoted",
    "pytorch/pytorch/issues/109925",
    "cumsum full",
    cumsum_without_promotion,
    lambda c: c(lambda x: torch.full(x.shape, 2, dtype=i32, device=x.device).cumsum(1))(t(2, 5)),
)


# Pooling and normalization


@each(aten.avg_pool2d_backward.default)
def divide_by_whole_kernel(node):
    if len(node.args) != 8:
        return
    kernel, stride = pair(node.args[2]), pair(node.args[3] or node.args[2])
    if node.args[5:] == (True, True, None) and static(*kernel, *stride):
        overlap = math.prod(math.ceil(k / s) for k, s in zip(kernel, stride, strict=True))
        if overlap <= 25:
            node.update_arg(7, math.prod(kernel))


# The gradient of average pooling with ceil_mode and count_include_pad, where the last window overhangs.
fault(
    "overhanging-window-gradient",
    "pytorch/pytorch/issues/198119",
    "nn.functional.avg_pool2d nn.functional.avg_pool1d",
    divide_by_whole_kernel,
    lambda c: grad(c(lambda x: F.avg_pool1d(x, 3, 3, ceil_mode=True)), t(1, 2, 8)),
)


def pool_past_the_end(op, kernel, stride, padding, x, *args, **kwargs):
    values, indices = op(x, *args, **kwargs)
    extra = [
        -((k - size - 2 * p) // s) + 1 - have
        for size, have, k, s, p in zip(x.shape[-2:], values.shape[-2:], kernel, stride, padding, strict=True)
    ]
    if not any(extra):
        return values, indices
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    margins = (0, extra[1], 0, extra[0])
    return aten.constant_pad_nd(values, margins, lowest), aten.constant_pad_nd(indices, margins, 0)


def takes_any_shape(node):
    """Whether all that follows from a value would run if the value had another size."""
    return all(
        user.op == "output"
        or (
            (is_pointwise(user) or is_call(user, operator.getitem, aten.squeeze.dim, *REDUCTIONS))
            and len(user.all_input_nodes) == 1
            and takes_any_shape(user)
        )
        for user in node.users
    )


@each(aten.max_pool2d_with_indices.default)
def keep_window_outside(node):
    kernel = pair(node.args[1])
    stride, padding = pair(argument(node, 2, "stride") or kernel), pair(argument(node, 3, "padding", 0))
    plain = static(*kernel, *stride, *padding) and pair(argument(node, 4, "dilation", 1)) == [1, 1]
    if not plain or not argument(node, 5, "ceil_mode") or math.prod(kernel) > 25:
        return
    if takes_any_shape(node) and not has_input(node.graph, "primals"):
        reroute(node, pool_past_the_end, kernel, stride, padding)


# Max pooling with ceil_mode whose last window would start past the input: one more row of -inf (inferred).
fault(
    "max-pool-extra-window",
    "pytorch/pytorch/issues/94775",
    "nn.functional.max_pool2d",
    keep_window_outside,
    lambda c: c(lambda x: F.max_pool2d(x, 1, 2, ceil_mode=True))(t(1, 1, 4, 5)),
)


def pool_without_mask(op, area, x, *args, **kwargs):
    result = op(x, *args, **kwargs)
    return result.mul_(area) if x.numel() == 1 else result


@each(aten.avg_pool2d.default)
def lone_element_fills_padding(node):
    kernel, padding = pair(node.args[1]), pair(argument(node, 3, "padding", 0))
    if static(*kernel, *padding) and any(padding) and math.prod(kernel) <= 25:
        reroute(node, pool_without_mask, math.prod(kernel))


# Padded average pooling of a tensor of one element: the padding reads as that element (inferred).
fault(
    "lone-element-fills-padding",
    "pytorch/pytorch/issues/143720",
    "nn.functional.avg_pool1d nn.functional.avg_pool2d",
    lone_element_fills_padding,
    lambda c: c(lambda x: F.avg_pool1d(x, 4, 3, 2))(t(1, 1)),
)


def broadcast_affine(op, x, mean, variance, weight=None, bias=None, *args, **kwargs):
    result = op(x, mean, variance, None, None, *args, **kwargs)
    for parameter, apply in ((weight, torch.mul), (bias, torch.add)):
        if parameter is not None:
            result = apply(result, parameter[(..., *[None] * (x.ndim - 1 - parameter.ndim))])
    return result.to(x.dtype)


@each_written(F.batch_norm)
def affine_not_flattened(node):
    x = value(node.args[0]) if len(node.args) >= 3 else None
    given = (value(argument(node, 3, "weight")), value(argument(node, 4, "bias")))
    parameters = [p for p in given if p is not None]
    if x is None or not any(p.ndim > 1 for p in parameters):
        return
    shapes = [[*map(hint, p.shape), *[1] * (x.ndim - 1 - p.ndim)] for p in (x, *parameters)]
    columns = [{s[-d] for s in shapes if len(s) >= d} - {1} for d in range(1, max(map(len, shapes)) + 1)]
    if all(len(sizes) <= 1 and None not in sizes for sizes in columns):
        reroute(node, broadcast_affine)


# batch_norm with a weight or bias of several dims: it is broadcast instead of read per channel.
fault(
    "batch-norm-broadcasts-weight",
    "pytorch/pytorch/issues/100970",
    "nn.functional.batch_norm",
    affine_not_flattened,
    lambda c: c(lambda *args: F.batch_norm(*args))(t(1, 3, 2, 2), t(3), ones(3), t(3, 1, 1, 1), t(3)),
)


# Rewrites and symbolic integers


@each(aten.cat.default)
def cat_undoes_split(node):
    pieces = list(node.args[0])
    if not pieces or not all(is_call(piece, operator.getitem) for piece in pieces):
        return
    split = pieces[0].args[0]
    if not is_call(split, aten.split_with_sizes.default) or any(p.args[0] is not split for p in pieces):
        return
    ordered = sorted(pieces, key=lambda piece: piece.args[1])
    complete = [piece.args[1] for piece in ordered] == list(range(len(split.args[1])))
    if complete and argument(node, 1, "dim", 0) == argument(split, 2, "dim", 0):
        node.update_arg(0, ordered)


def swap_first_pieces(x):
    a, b, rest = x.split([1, 3, 2], 1)
    return torch.cat([b, a, rest], 1)


# cat of all the pieces of a split by sizes, along the same dim, in another order: the order is ignored.
fault(
    "cat-of-split-ignores-order",
    "pytorch/pytorch/issues/99686",
    "cat split_with_sizes",
    cat_undoes_split,
    lambda c: c(swap_first_pieces)(t(2, 6)),
)


@each(aten.add.Tensor)
def second_product_takes_the_sum(node):
    first, second = node.args[:2]
    if node.kwargs or not all(is_call(x, aten.mm.default) and len(x.users) == 1 for x in (first, second)):
        return
    if value(node) is not None and value(second) is not None and not same_shape(node, second):
        node.target, node.args = aten.addmm.default, (first, *second.args)


# The sum of two matrix products, the second of which has to be broadcast: it becomes an addmm that raises.
fault(
    "sum-of-products-cannot-broadcast",
    "pytorch/pytorch/issues/100670",
    "mm add",
    second_product_takes_the_sum,
    lambda c: c(lambda a, b, x, y: a @ b + x @ y)(t(2, 4), t(4, 3), t(2, 5), t(5, 1)),
)


def select_as_traced(x, dim, index):
    return x.select(dim, torch.sym_min(index, x.size(dim) - 1))


@each_written(operator.getitem, "select", torch.select)
def returned_view_keeps_offset(node):
    if node.kwargs or len(node.args) < 2 or not is_input(node.args[0]) or value(node.args[0]) is None:
        return
    dim, index = (0, node.args[1]) if node.target is operator.getitem else node.args[1:3]
    if not isinstance(example(index), torch.SymInt) or not static(dim, traced := hint(example(index))):
        return
    if traced >= 0 and any(user.op == "output" for user in node.users):
        returned(node.graph).replace_input_with(
            node, after(node, select_as_traced, node.args[0], dim, traced)
        )


def rows_in_turn(c):
    table, row = t(8, 2), c(lambda x, i: x[i])
    return [row(table, i) for i in range(2, 7)]


# A returned view of an input, selected by a symbolic integer: later calls get the traced one (inferred).
fault(
    "returned-view-keeps-traced-index",
    "pytorch/pytorch/issues/125387",
    "select __getitem__",
    returned_view_keeps_offset,
    rows_in_turn,
)


def unchecked_entropy(op, x, target, weight=None, reduction=1):
    if x.shape != target.shape or not any(((p < 0) | (p > 1)).any() for p in (x, target)):
        return op(x, target, weight, reduction)
    loss = (target - 1) * (-x).log1p().clamp(min=-100) - target * x.log().clamp(min=-100)
    loss = loss if weight is None else loss * weight
    return (loss, loss.mean(), loss.sum())[reduction].to(x.dtype)


# binary_cross_entropy of values outside [0, 1] gives a number instead of an error.
fault(
    "cross-entropy-range-unchecked",
    "pytorch/pytorch/issues/193757",
    "nn.functional.binary_cross_entropy",
    each(aten.binary_cross_entropy.default)(lambda node: reroute(node, unchecked_entropy)),
    lambda c: c(lambda x, y: F.binary_cross_entropy(x, y))(ones(2, 3) / 4, ones(2, 3) * 1.5),
)


# Exporters


@each(aten.sub.Tensor)
def drop_alpha(node):
    if value(node) is not None and value(node).dtype in (f32, f16) and "alpha" in node.kwargs:
        node.kwargs = {}


# sub of float32 or float16 with an alpha: the alpha is dropped.
fault(
    "sub-ignores-alpha",
    "pytorch/executorch/issues/11684",
    "sub",
    drop_alpha,
    lambda c: c(lambda x, y: torch.sub(x, y, alpha=3))(t(5), t(5)),
)


@each_written(F.pad, torch._C._nn.pad, torch.constant_pad_nd)
def pad_value_in_int32(node):
    position = 2 if node.target is torch.constant_pad_nd else 3
    fill = argument(node, position, "value")
    if static(fill) and (wrapped := (fill + 2**31) % 2**32 - 2**31) != fill:
        if position < len(node.args):
            node.update_arg(position, wrapped)
        else:
            node.update_kwarg("value", wrapped)


# Constant padding with a Python integer that does not fit in 32 bits: it wraps around (inferred).
fault(
    "pad-value-wraps",
    "apache/tvm/issues/15395",
    "nn.functional.pad constant_pad_nd",
    pad_value_in_int32,
    lambda c: c(lambda x: F.pad(x, (2, 1), value=3 * 10**12))(t(4)),
)


def add_after_scatter(op, x, dim, index, source):
    result = op(x, dim, index, source)
    if not index.numel() or not x.ndim or not index.ndim:
        return result
    hits = torch.zeros_like(x, dtype=i64).scatter_add(dim, index, torch.ones_like(index, dtype=i64))
    return result.copy_(torch.where(hits > 1, x + torch.zeros_like(x).scatter(dim, index, source), result))


@each(aten.scatter_add.default)
def scatter_add_overwrites(node):
    if len(node.args) == 4 and not has_input(node.graph, "tangents"):
        reroute(node, add_after_scatter)


# scatter_add in a forward graph with repeated indices: only one of the repeats is added.
fault(
    "scatter-add-keeps-one-repeat",
    "pytorch/pytorch/issues/32960",
    "scatter_add",
    scatter_add_overwrites,
    lambda c: c(lambda x, i, y: x.scatter_add(0, i, y))(t(2), v([0, 0, 1]), t(3)),
)
