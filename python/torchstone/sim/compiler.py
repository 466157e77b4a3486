"""The backend `sim` of torch.compile: a few passes over the ATen graphs that AOTAutograd makes."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten

#: The second operand with which each gives its first.
NEUTRAL: dict[Any, int] = {aten.mul.Tensor: 1, aten.div.Tensor: 1}
IN_PLACE: dict[Any, Any] = {
    aten.add.Tensor: aten.add_.Tensor,
    aten.sub.Tensor: aten.sub_.Tensor,
    aten.mul.Tensor: aten.mul_.Tensor,
    aten.relu.default: aten.relu_.default,
}


def calls(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]


def _schema(node: Node) -> Any:
    return getattr(node.target, "_schema", None)


def writes(node: Node) -> bool:
    return bool(_schema(node) and _schema(node).is_mutable)


def draws(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_view(node: Node) -> bool:
    return bool(_schema(node)) and any(result.alias_info for result in _schema(node).returns)


def is_private(node: Node) -> bool:
    """Whether nothing outside the graph can see this value's memory, and nothing inside aliases it."""
    parts = [node, *(user for user in node.users if user.target is operator.getitem)]
    return not any(user.op == "output" or is_view(user) for part in parts for user in part.users)


def alike(first: Node, second: Node) -> bool:
    """Whether two values are tensors of one dtype and layout, whatever the symbolic sizes turn out to be."""
    a, b = (node.meta.get("val") for node in (first, second))
    if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
        return False
    return str((a.dtype, a.device, a.shape, a.stride())) == str((b.dtype, b.device, b.shape, b.stride()))


def identity(node: Node) -> str:
    """As text, since 1, 1.0 and True are equal, and so are the two zeros."""
    return repr((node.target, node.args, node.kwargs))


def simplify(graph: Graph) -> None:
    for node in calls(graph):
        if node.target in NEUTRAL and node.args[1] == NEUTRAL[node.target]:
            operand = node.all_input_nodes[0]
            if alike(node, operand) and is_private(node) and not any(map(writes, graph.nodes)):
                node.replace_all_uses_with(operand)


def merge_repeats(graph: Graph) -> None:
    seen: dict[str, Node] = {}
    for node in calls(graph):
        if writes(node):
            seen.clear()
        elif (
            not draws(node)
            and (first := seen.setdefault(identity(node), node)) is not node
            and is_private(node)
        ):
            node.replace_all_uses_with(first)


def drop_unused(graph: Graph) -> None:
    for node in reversed(calls(graph)):
        if not node.users and not writes(node) and not draws(node):
            graph.erase_node(node)


def is_spent(operand: Node, user: Node) -> bool:
    """Whether `user` is the only one to read a temporary that owns its memory."""
    return bool(_schema(operand)) and not is_view(operand) and list(operand.users) == [user]


def reuse_memory(graph: Graph) -> None:
    for node in reversed(calls(graph)):
        operand = node.args[0] if node.target in IN_PLACE else None
        if isinstance(operand, Node) and alike(node, operand) and is_spent(operand, node):
            node.target = IN_PLACE[node.target]


PASSES: list[Callable[[Graph], None]] = [simplify, merge_repeats, drop_unused, reuse_memory]


def lower(module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    for apply in PASSES:
        apply(module.graph)
    module.recompile()
    return module.forward


def compile_module(module: GraphModule, examples: Sequence[Any]) -> Any:
    """`module` is Dynamo's."""
    return aot_autograd(
        fw_compiler=lambda graph, inputs: make_boxed_func(lower(graph, inputs)),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, examples)


def register() -> None:
    torch._dynamo.register_backend(lambda module, examples: compile_module(module, examples), name="sim")
