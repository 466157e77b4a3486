"""Makes a compiler of exported programs act as `torch.compile` does. Scripts have a copy of the class."""

from typing import Any

import torch


class Exported:
    """The compiler's program takes tensors and returns a flat tuple. Numbers are constants in it."""

    def __init__(self, function: Any, compiler: Any, *, dynamic: bool) -> None:
        self.function, self.compiler, self.dynamic = function, compiler, dynamic
        self.signature: Any = None

    def __call__(self, *args: Any) -> Any:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        signature = [(x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in args]
        if signature != self.signature and not self.admits(signature, tensors):
            self.export(args, tensors)
            self.signature = signature
        results = list(self.compiled(*tensors))
        if len(results) != len(self.outputs):
            raise ValueError(f"the compiled program gave {len(results)} results, not {len(self.outputs)}")
        leaves = list(self.leaves)
        for position, x in zip(self.outputs, results, strict=True):
            is_number = isinstance(x, torch.Tensor) and not isinstance(leaves[position], torch.Tensor)
            leaves[position] = x.item() if is_number else x
        return torch.utils._pytree.tree_unflatten(leaves, self.spec)

    def admits(self, signature: list[Any], tensors: list[torch.Tensor]) -> bool:
        """Whether the last program's own guards let it take these other sizes."""
        pairs = zip(signature, self.signature or (), strict=False)
        if not (self.dynamic and self.signature) or any(a != b for a, b in pairs if not isinstance(a, tuple)):
            return False
        try:
            self.guarded(*(x.detach().clone() for x in tensors))
        except Exception:
            return False
        return True

    def export(self, args: Any, tensors: list[torch.Tensor]) -> None:
        def forward(module: Any, *inputs: torch.Tensor) -> Any:
            given = iter(inputs)
            result = self.function(*(next(given) if isinstance(x, torch.Tensor) else x for x in args))
            self.leaves, self.spec = torch.utils._pytree.tree_flatten(result)
            traced = torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool
            self.outputs: list[int] = [n for n, x in enumerate(self.leaves) if isinstance(x, traced)]
            return tuple(self.leaves[n] for n in self.outputs)

        free = tuple([torch.export.Dim.AUTO] * x.ndim for x in tensors)
        module = type("Function", (torch.nn.Module,), {"forward": forward})()
        program = torch.export.export(
            module, tuple(tensors), dynamic_shapes=(free,) if self.dynamic and free else None, strict=False
        )
        if not self.outputs:
            raise ValueError("the exported program has no result, so there is nothing to compile")
        self.guarded = program.module() if self.dynamic else forward
        self.compiled = self.compiler(program)
