"""Lets a model branch on integers on the meta device, where tensors have no values.

Positions, masks and the routing of tokens are computed on the CPU as well. With no weights, a router has no
scores, so `topk` chooses at random: each token goes to `k` experts, all equally likely. The model's own code
does the rest, and its calls have the uneven sizes that follow.
"""

from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


def _tensors(*trees):
    return [x for x in tree_leaves(trees) if isinstance(x, torch.Tensor)]


class KnownIntegers(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.storages = WeakKeyDictionary()

    def is_known(self, x):
        return not x.is_meta or x.untyped_storage() in self.storages

    def values(self, x):
        if not x.is_meta:
            return x
        return self.storages[x.untyped_storage()].as_strided(x.shape, x.stride(), x.storage_offset())

    def learn(self, x, values):
        elements = x.untyped_storage().nbytes() // x.itemsize
        self.storages[x.untyped_storage()] = torch.zeros(elements, dtype=x.dtype, device="cpu")
        self.values(x).copy_(values)
        return x

    def on_cpu(self, func, args, kwargs):
        args, kwargs = tree_map_only(torch.Tensor, self.values, (args, kwargs))
        return func(*args, **tree_map_only(torch.device, lambda _: torch.device("cpu"), kwargs))

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = _tensors(args, kwargs)
        are_known = all(map(self.is_known, inputs))
        if are_known and func is aten._local_scalar_dense.default:
            return self.on_cpu(func, args, kwargs)
        if are_known and func is aten.nonzero.default and args[0].is_meta:
            found = self.on_cpu(func, args, kwargs)
            return self.learn(torch.empty_like(found, device="meta"), found)

        result = func(*args, **kwargs)
        outputs = _tensors(result)
        if func.is_view or not outputs or not all(x.is_meta for x in outputs):
            return result
        if func is aten.topk.default:
            self.learn(result[1], func(torch.rand(args[0].shape), *args[1:])[1])
        elif are_known and not any(x.is_floating_point() or x.is_complex() for x in outputs):
            for x, values in zip(outputs, _tensors(self.on_cpu(func, args, kwargs)), strict=True):
                if not self.is_known(x):
                    self.learn(x, values)
        else:
            for x in outputs:
                self.storages.pop(x.untyped_storage(), None)
        return result
