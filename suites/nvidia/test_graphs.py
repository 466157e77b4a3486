"""A CUDA graph does on each replay what was captured, on whatever its operands then hold."""

import numpy as np
import torch

from torchstone.judge import Capability, OracleKind, check_equal, check_true, once, operators, reference
from torchstone.support import nvidia

#: PyTorch's own kernels of several kinds, and one of each library. None waits for the device.
CAPTURED = (
    "add", "tanh", "sum", "cumsum", "softmax", "cat", "mm", "nn.functional.linear", "nn.functional.conv2d",
    "nn.functional.layer_norm", "nn.functional.scaled_dot_product_attention",
)  # fmt: skip


@operators(
    where=lambda op, dtype: op.full_name in CAPTURED and dtype in (torch.float32, torch.float16),
    devices=("cuda",),
)
def test_graph(op, dtype, expect):
    """An operator that was captured on zeros gives, on replay, the result for its new operands."""
    for call in op.calls("typical", dtype):
        expect(nvidia.replayed(call)).matches(reference(call))


@once(devices=("cuda",))
def test_graph_replays(device, expect):
    """Each replay updates tensors once, keeps its intermediates' memory to itself, and draws new numbers."""

    @expect.subcase
    def in_place():
        counter = device.tensor(np.zeros(4099), torch.float32)
        _, replay = nvidia.capture(lambda: counter.add_(1), device.torch)
        counter.fill_(10)
        for _ in range(7):
            replay()
        yield check_equal("each replay updates the tensor once", counter, 17)

    @expect.subcase
    def private_memory():
        x = device.tensor(np.arange(4099), torch.float32)
        result, replay = nvidia.capture(lambda: (x + 1) * 2, device.torch)
        others = [torch.full_like(x, 5) for _ in range(8)]
        replay()
        yield check_equal("the result is right", result, 2 * np.arange(4099) + 2)
        yield check_equal("no later tensor is given the memory of an intermediate", torch.stack(others), 5)

    def random():
        result, replay = nvidia.capture(lambda: torch.rand(4099, device=device.torch), device.torch)

        def drawn(seed=None):
            if seed is not None:
                device.seed(seed)
            replay()
            return result.cpu().numpy().copy()

        first, second, again = drawn(1), drawn(), drawn(1)
        yield check_true("each replay draws new numbers", (first == second).mean() < 0.01)
        yield check_true("a seed gives the same ones again", first == again)

    expect.subcase(random, kind=OracleKind.RELATION, needs=[Capability.RANDOM, Capability.RANDOM_STATE])
