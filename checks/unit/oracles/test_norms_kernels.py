"""The oracles of normalisation and optimizer kernels agree with autograd and `torch.optim`, and can fail."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.core.arrays import Array, array, map_leaves
from torchstone.operators import catalogue, reference
from torchstone.operators.normalization import batch_norm_kernel_oracles as batch
from torchstone.operators.normalization import line_kernel_oracles as line
from torchstone.operators.optimizers import grad_scaler_kernel_oracles as scaler
from torchstone.operators.optimizers.optimizer_kernel_calls import Setting

F32, F64 = torch.float32, torch.float64


def operand(tensor):
    return array(tensor.detach().numpy(), F64)


def random(*shapes):
    draw = Draw("norms")
    return [torch.from_numpy(draw.ordinary(shape, F64).data).requires_grad_() for shape in shapes]


def statistics(x, dims, eps=0.1):
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=True)
    return operand(mean), operand((variance + eps).rsqrt())


def flat(*operands):
    return [array(x.data.ravel(), F64) for x in operands]


def assert_agree(expected, tensors):
    for want, got in zip(expected, tensors, strict=True):
        assert want.values == pytest.approx(got.detach().numpy(), abs=1e-11)


def test_layer_and_rms_backward_are_derivatives():
    g, x, w, b = random((3, 4, 5), (3, 4, 5), (4, 5), (4, 5))
    shared = operand(g), operand(x), (4, 5)
    found = line.layer_backward(*shared, *statistics(x, (1, 2)), operand(w), operand(b), [True] * 3)
    assert_agree(found, torch.autograd.grad(F.layer_norm(x, (4, 5), w, b, 0.1), (x, w, b), g))
    scale = (x.square().mean((1, 2), keepdim=True) + 0.1).rsqrt()
    assert_agree(line.fused_rms(operand(x), (4, 5), operand(w), 0.1), (x * scale * w, scale))
    found = line.rms_backward(*shared, operand(scale), operand(w), [True] * 2)
    assert_agree(found, torch.autograd.grad(x * scale * w, (x, w), g))


def test_group_backward_is_a_derivative():
    g, x, w, b = random((3, 4, 5), (3, 4, 5), 4, 4)
    saved = statistics(x.view(3, 2, 10), 2)
    found = line.group_backward(operand(g), operand(x), *saved, operand(w), 3, 4, 5, 2, [True] * 3)
    assert_agree(found, torch.autograd.grad(F.group_norm(x, 2, w, b, 0.1), (x, w, b), g))


@pytest.mark.parametrize(("dim", "shape"), [(0, (3, 1, 1)), (2, (1, 1, 5))])
def test_weight_norm_and_its_derivative(dim, shape):
    g, v, gain = random((3, 4, 5), (3, 4, 5), shape)
    norms = torch.norm_except_dim(v, 2, dim)
    assert_agree(line.weight_norm(operand(v), operand(gain), dim), (gain * v / norms, norms))
    found = line.weight_norm_backward(*map(operand, (g, v, gain, norms)), dim)
    assert_agree(found, torch.autograd.grad(gain * v / norms, (v, gain), g))


@pytest.mark.parametrize("training", [True, False])
def test_batch_backward_is_a_derivative(training):
    g, x, w, b, mean = random((3, 4, 5), (3, 4, 5), 4, 4, 4)
    running = mean.detach(), mean.detach().abs()
    saved = flat(*statistics(x, (0, 2)))
    found = batch.native_backward(*map(operand, (g, x, w, *running)), *saved, training, 0.1, [True] * 3)
    assert_agree(found, torch.autograd.grad(F.batch_norm(x, *running, w, b, training, eps=0.1), (x, w, b), g))


def test_the_kernels_of_two_processes_normalise_their_joint_batch():
    g, x, w, b = random((5, 4, 3), (5, 4, 3), 4, 4)
    running = torch.zeros(4, dtype=F64), torch.ones(4, dtype=F64)
    before, parts, weight = [operand(r.clone()) for r in running], (slice(2), slice(2, 5)), operand(w)
    y = F.batch_norm(x, *running, w, b, True, 0.3, 0.1)
    own = [batch.stats(operand(x[part]), 0.1) for part in parts]
    means, scales = (array([each[n].values for each in own], F64) for n in range(2))
    gathered = batch.gather(operand(x), means, scales, *before, 0.3, 0.1, array([6, 9], F64))
    assert_agree(gathered.updates.values(), running)
    saved = [array(each.values, F64) for each in gathered.result]
    assert_agree([batch.elemt(operand(x[:2]), weight, operand(b), *saved, 0.1).result], [y[:2]])

    shares = [batch.backward_reduce(operand(g[p]), operand(x[p]), *saved, weight, *[True] * 3) for p in parts]
    sums = [array(first.values + second.values, F64) for first, second in zip(*shares, strict=True)]
    of_x, *others = torch.autograd.grad(y, (x, w, b), g)
    assert np.stack([each.data for each in sums[2:]]) == pytest.approx(torch.stack(others).numpy())
    counts = array([6, 9], torch.int32)
    found = batch.backward_elemt(operand(g[:2]), operand(x[:2]), *saved, weight, *sums[:2], counts)
    assert_agree([found], [of_x[:2]])


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_a_backward_without_the_mean_or_the_last_row_is_refused(dtype):
    call = next(catalogue()["aten.native_layer_norm_backward"].calls("typical", dtype))
    g, x, _, mean, scale, w, *_ = call.args
    of_x, _, of_bias = reference(call).result
    y, weighted = (x.data - mean.data) * scale.data, g.data * w.data
    lacking = scale.data * (weighted - y * (weighted * y).mean((2, 3), keepdims=True))
    assert compare(array(lacking, dtype), of_x)
    assert not compare(array(lacking - scale.data * weighted.mean((2, 3), keepdims=True), dtype), of_x)
    assert compare(array(g.data.sum((0, 1)) - g.data[-1, -1], dtype), of_bias)


_ADAM = {"betas": (0.8, 0.9), "eps": 0.01, "amsgrad": True}, ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")
OPTIMIZERS = {
    "_fused_adam_": (torch.optim.Adam, *_ADAM),
    "_fused_adamw_": (torch.optim.AdamW, *_ADAM),
    "_fused_sgd_": (torch.optim.SGD, {"momentum": 0.7, "dampening": 0.25}, ("momentum_buffer",)),
    "_fused_adagrad_": (torch.optim.Adagrad, {"lr_decay": 0.15, "eps": 0.01}, ("sum",)),
}


def step_of(name, dtype, **fields):
    op = catalogue()[f"aten.{name}"]
    setting = Setting([(67,)], **{"amsgrad": True, "maximize": True, "grad_scale": 96.0} | fields)
    return op.bind(setting.call("", op, dtype, Draw("step")))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_fused_step_is_that_of_the_plain_loop(name):
    kind, options, keys = OPTIMIZERS[name]
    call = step_of(name, F64)
    operands = [x for (x,) in call.args[: 2 + len(keys)]]
    param, grad, *state = (torch.tensor(x.data) for x in operands)
    param.grad = grad / 96
    optimizer = kind([param], lr=0.3, weight_decay=0.2, maximize=True, foreach=False, **options)
    optimizer.state[param] = dict(zip(keys, state, strict=True)) | {"step": torch.tensor(2.0)}
    optimizer.step()
    assert_agree(map(reference(call).updates.get, operands), (param, param.grad, *state))


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("_fused_adam_", {"eps": 0.0}),
        ("_fused_adam_", {"amsgrad": False}),
        ("_fused_adamw_", {"step": 2}),
        ("_fused_adamw_", {"weight_decay": 0.0}),
        ("_fused_sgd_", {"dampening": 0.0}),
        ("_fused_sgd_", {"nesterov": True}),
        ("_fused_sgd_", {"found_inf": 1.0}),
        ("_fused_adagrad_", {"lr_decay": 0.0}),
        ("_fused_adagrad_", {"maximize": False}),
    ],
)
def test_a_step_that_ignores_an_argument_is_refused(name, mistake, dtype):
    right, wrong = (
        reference(call).updates[call.args[0][0]]
        for call in (step_of(name, dtype), step_of(name, dtype, **mistake))
    )
    assert not compare(array(right.values, dtype), right)
    assert compare(array(wrong.values, dtype), right)


def test_the_scale_grows_only_after_a_whole_interval_and_never_overflows():
    def after(scale, successes, found):
        operands = array(scale, F32), array(successes, torch.int32)
        updates = scaler.update_scale(*operands, array(found, F32), 2.0, 0.5, 3).updates
        return [updates[x].values.item() for x in operands]

    assert [after(8, 1, 0), after(8, 2, 0), after(8, 2, 2)] == [[8, 2], [16, 0], [4, 0]]
    assert after(2.0**127, 2, 0) == [2.0**127, 0]


@pytest.mark.parametrize("dtype", [F64, torch.bfloat16])
def test_the_rms_backward_has_the_results_of_its_decomposition(dtype):
    """SyncBatchNorm's kernels have neither one nor a Meta kernel."""
    op = catalogue()["aten._fused_rms_norm_backward"]
    for call in op.calls("typical", dtype):
        args = map_leaves(
            lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta") if isinstance(x, Array) else x,
            call.args,
        )
        results = torch._decomp.decomposition_table[op.aten.op](*args)
        wanted = [(x.shape, x.dtype) for x in results if x is not None]
        assert [(x.shape, x.dtype) for x in reference(call).result] == wanted
