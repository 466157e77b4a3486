"""Faults of the simulated device's compiler."""

import torch

from faults.effects import from_start
from faults.kit import *
from faults.miscompiling import spoiling, with_compile, wraps
from faults.registry import spoils

aten = torch.ops.aten


def fault(name, change, witness, hint):
    """`change` gets the compiler's module, and `witness` a `compile`."""
    spoils("compiler", "compile", name, spoiling(change), with_compile(witness), "own", hint)


def sets(name, value):
    return lambda compiler: setattr(compiler, name, value)


def rewrites(target, replacement):
    """A first pass that lowers one operator to another function."""

    def change(compiler):
        def apply(graph):
            for node in graph.find_nodes(op="call_function", target=target):
                node.target = replacement

        compiler.PASSES.insert(0, apply)

    return change


def reads_each(change):
    """Of the graph's tensors; those that it writes are handed over as they are."""

    def make(function, module):
        if any(node.target is aten.copy_.default for node in module.graph.nodes):
            return function
        return lambda *args: function(*(change(x) if torch.is_tensor(x) else x for x in args))

    return wraps(make)


def first_numbers(function, module):
    """Python floats reach a graph as doubles on the host."""
    kept = {}

    def run(*args):
        return function(
            *(kept.setdefault(n, x) if torch.is_tensor(x) and x.is_cpu else x for n, x in enumerate(args))
        )

    return run


def narrow_integers(function, module):
    return lambda *args: function(*((x + 2**31) % 2**32 - 2**31 if isinstance(x, int) else x for x in args))


def first_sizes(function, module):
    kept = {}
    return lambda *args: function(
        *(kept.setdefault(n, x) if isinstance(x, int) else x for n, x in enumerate(args))
    )


def static_results(function, module):
    kept = {}

    def place(n, y):
        if not torch.is_tensor(y) or y._base is not None:
            return y
        return kept.setdefault((n, y.shape), y).data.copy_(y)

    return lambda *args: [place(*each) for each in enumerate(function(*args))]


def frozen_weights(function, module):
    kept = {}

    def held(n, x):
        return kept.setdefault(n, x.clone()) if isinstance(x, torch.nn.Parameter) else x

    return lambda *args: function(*map(held, range(len(args)), args))


def mean_of_squares(x, dim, *, correction=1, keepdim=False):
    count = x.numel() // x.sum(dim).numel()
    return ((x * x).mean(dim, keepdim) - x.mean(dim, keepdim) ** 2) * count / (count - correction)


def running_sum(x, dim, keepdim=False):
    if x.dtype != bf16 or len(dim) != 1 or keepdim:
        return x.sum(dim, keepdim)
    return sum(x.unbind(dim[0]))


def truncating(x, y):
    return torch.div(x, y, rounding_mode="trunc")


def cancelling(x, y, alpha=1):
    return torch.zeros_like(x) if x is y and alpha == 1 else torch.sub(x, y, alpha=alpha)


def each_of(function, *calls):
    return [function(*args) for args in calls]


def stepped(compile):
    weight = torch.nn.Parameter(t(3))
    function = compile(lambda x: x * weight)
    with torch.no_grad():
        function(t(3))
        weight.add_(1)
        return function(t(3))


def bump(x):
    x.add_(1)
    return x * 2


def product_survives(compile):
    x = t(3)
    y = compile(lambda x: x * 1)(x)
    x.zero_()
    return y


def merges_draws(compiler):
    private, draws = compiler.is_private, compiler.draws
    compiler.is_private, compiler.draws = lambda node: private(node) or draws(node), lambda node: False


def overwrites_saved(compiler):
    """The forward graph's results count as read by nobody."""
    original = compiler.is_spent

    def is_spent(operand, user):
        others = set(operand.users) - {user}
        return original(operand, user) or (
            not compiler.is_view(operand) and {x.op for x in others} == {"output"}
        )

    compiler.is_spent = is_spent


fault(
    "writes-are-dead-code",
    sets("writes", lambda node: False),
    lambda c: afterwards(c(bump), t(3)),
    "mutation",
)
fault(
    "draws-are-merged",
    merges_draws,
    lambda c: c(lambda x: torch.rand_like(x) - torch.rand_like(x))(t(3)),
    "mutation",
)
fault("input-returned-for-its-copy", sets("is_private", lambda node: True), product_survives, "mutation")
fault(
    "constants-ignored-in-merging",
    sets("identity", lambda node: repr((node.target, node.all_input_nodes))),
    lambda c: c(lambda x: (x + 1) * (x + 2))(t(3)),
    "changing-strides",
)
fault(
    "results-are-overwritten",
    overwrites_saved,
    lambda c: c(lambda x: (y := x * 2, y + 1))(t(3)),
    "compiled-backward",
)
fault(
    "static-results",
    wraps(static_results),
    lambda c: each_of(c(torch.neg), [t(3)], [t(3)]),
    "mutation",
)
fault("frozen-weights", wraps(frozen_weights), stepped, "buffers")
fault(
    "sizes-baked-in",
    wraps(first_sizes),
    lambda c: each_of(c(lambda x: x + len(x), dynamic=True), [t(3)], [t(4)]),
    "dynamic-shapes",
)
fault(
    "scalars-baked-in",
    wraps(first_numbers),
    lambda c: each_of(c(lambda x, a: x * a), *([t(3), torch.tensor(a)] for a in (2.0, 3.0))),
    "changing-scalars",
)
fault(
    "integers-of-32-bits",
    wraps(narrow_integers),
    lambda c: c(lambda x, n: x * n, dynamic=True)(v([1, 2]), 2**33),
    "changing-scalars",
)
fault("offset-dropped", reads_each(from_start), lambda c: c(torch.neg)(offset(t(3))), "changing-strides")
fault(
    "variance-by-squares",
    rewrites(aten.var.correction, mean_of_squares),
    lambda c: c(lambda x: x.var(1))(t(2, 9) + 1000),
    "reductions",
)
fault(
    "narrow-accumulator",
    rewrites(aten.sum.dim_IntList, running_sum),
    lambda c: c(lambda x: x.sum(0))(ones(300, dtype=bf16)),
    "reductions",
)
fault(
    "floor-division-truncates",
    rewrites(aten.floor_divide.default, truncating),
    lambda c: c(lambda x: x // 2)(v([-3])),
    "fusions",
)
fault("fast-math", rewrites(aten.sub.Tensor, cancelling), lambda c: c(lambda x: x - x)(v([INF])), "fusions")
