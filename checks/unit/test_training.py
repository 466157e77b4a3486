"""The bounds of modules and workloads admit what they should, stay sharp, and lead to the wrong operator."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from faults.isolation import in_fork
from torch import nn

from torchstone.accuracy.compare import compare
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import array, leaves
from torchstone.core.discovery import import_all
from torchstone.device.device import Device
from torchstone.support.training import dropout, masks, modules, noise, optimizers
from torchstone.support.training.comparison import check_program, why_blunt
from torchstone.support.training.dropout_scenarios import scenarios
from torchstone.support.training.mask_statistics import check_masks
from torchstone.support.training.programs import Results, TensorOptions
from torchstone.support.training.reference import RandomResultsError, arrays, expected_results
from torchstone.support.training.workloads import WORKLOADS


def messages(program, expected, device="cpu"):
    return [mismatch.message for mismatch in check_program(program, Device(device), expected) if mismatch]


@pytest.mark.first
@pytest.mark.parametrize(
    ("fault", "workload", "result", "operator"),
    [
        ("workloads/gelu-backward-by-tanh", "mlp", "the gradient of 0.weight in step 1", "gelu_backward"),
        (
            "workloads/embedding-rows-race",
            "embedding",
            "the gradient of items.weight",
            "embedding_dense_backward",
        ),
        (
            "training/batch-norm-statistics-dropped",
            "cnn",
            "0.1.running_mean after step 1",
            "native_batch_norm",
        ),
    ],
)
def test_a_divergence_names_the_first_result_and_the_first_operator(fault, workload, result, operator):
    def sights():
        import_all("torchstone.sim")
        from faults.fault import Planted
        from faults.registry import named

        planted, program = Planted(named(fault)), WORKLOADS[workload].train
        expected = expected_results(program)
        yield messages(program, expected, "sim")
        planted.arm()
        yield messages(program, expected, "sim")

    clean, (message,) = in_fork(sights)
    assert clean == []
    assert message.startswith(result)
    assert f"the first operator that differs is aten::{operator}," in message


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_kink_or_amplified_noise_blunts_a_workload(name):
    for result, expected in expected_results(WORKLOADS[name].train).items():
        assert np.max(expected.bound) <= 2e-3 * np.abs(expected.values).max(), result


def relu_gradient(offset):
    def program(options, shift=0.0):
        x = options.tensor(torch.tensor([0.3])).requires_grad_()
        (x - options.tensor(torch.tensor([0.3 - offset])) + shift).relu().backward()
        return Results(gradient=x.grad)

    return program


@pytest.mark.parametrize(("offset", "passes"), [(6e-8, True), (1e-3, False)])
def test_either_side_of_a_kink_passes_only_where_rounding_can_reach_it(offset, passes):
    program = relu_gradient(offset)
    assert (not messages(lambda options: program(options, -2 * offset), expected_results(program))) == passes


def test_a_gradient_that_is_truly_zero_may_be_rounding_error():
    torch.manual_seed(0)
    sample = modules.Sample(
        "", nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4)), (torch.randn(5, 3, 9),), {}
    )

    def program(options):
        return sample.run(options, training=True, gradients=True)

    expected = expected_results(program)
    bias = expected["the gradient of 0.bias"]
    assert np.abs(bias.values).max() < 1e-12 < np.max(bias.bound) < 1e-3
    assert program(TensorOptions(torch.device("cpu"), torch.float32))["the gradient of 0.bias"].any()
    assert messages(program, expected) == []


def test_a_random_program_has_no_reference():
    with pytest.raises(RandomResultsError):
        expected_results(lambda options: Results(y=nn.functional.dropout(options.tensor(torch.ones(99)))))


def test_samples_depend_on_their_name_alone():
    def data(seed):
        torch.manual_seed(seed)
        found = modules.samples("nn.Bilinear", training=True)
        return [x.tolist() for sample in found for x in (*sample.operands, *sample.module.parameters())]

    assert data(1) == data(2)


@pytest.mark.parametrize(("name", "widened"), [("Adam", False), ("Adafactor", True)])
def test_declaring_tf32_widens_only_what_has_products(name, widened):
    def bounds():
        sample = next(optimizers.samples(name, "cpu"))
        for tf32 in (False, True):
            numerics.declared.set(numerics.Numerics(tf32=tf32))
            yield np.max(expected_results(sample.run, sample.may_use_tf32)["parameter 1"].bound)

    plain, declared = in_fork(bounds)
    assert (declared > plain) == widened


class Rounding(noise.EagerMode):
    """A device that rounds every result to `dtype`, on a grid that each seed stretches otherwise."""

    def __init__(self, dtype, seed):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.is_view or func._opname.removesuffix("_") in {*noise._EXACT_IN_16_BITS, "_to_copy"}:
            return result
        for x in leaves(result):
            if isinstance(x, torch.Tensor) and x.dtype == torch.float64 and not torch.equal(x, x.trunc()):
                stretch = self.rng.uniform(0.5, 1)
                x.copy_((x * stretch).to(self.dtype).double() / stretch)
        return result


def rounded_run(program, dtype, seed):
    with Rounding(dtype, seed):
        results = program(TensorOptions(torch.device("cpu"), torch.float64, rounded_to=dtype))
    return {name: array(x.data, dtype) for name, x in arrays(results).items() if x.dtype == torch.float64}


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.parametrize("name", ["mlp", "embedding"])
def test_the_bound_in_16_bits_admits_any_rounding_and_rejects_zeros_and_twice_the_truth(name, dtype):
    program = WORKLOADS[name].in_16_bits().train
    expected = expected_results(program, dtype=dtype)
    for seed in range(4):
        for result, got in rounded_run(program, dtype, seed).items():
            assert compare(got, expected[result]) == [], result
    sharp = [x for x in expected.values() if not why_blunt(x)]
    assert len(sharp) > 0.8 * len(expected)
    for wanted in sharp:
        assert all(compare(array(factor * wanted.values, dtype), wanted) for factor in (0, 2))


@pytest.mark.parametrize(("offset", "checks"), [(2.0**-7, 0), (0.5, 1)])
def test_a_result_that_zeros_would_pass_for_is_unverified(offset, checks):
    def program(options):
        x = options.tensor(torch.tensor([1 + offset]))
        return Results(y=x * x - 1)

    reasons, dtype = [], torch.bfloat16
    expected = expected_results(program, dtype=dtype)
    found = list(check_program(program, Device("cpu"), expected, dtype, unverified=reasons.append))
    assert (found, len(reasons)) == ([None] * checks, 1 - checks)


@pytest.mark.parametrize("factor", [300.0, 1e-4])
def test_an_intermediate_may_leave_the_range_of_float16(factor):
    def program(options):
        x = options.tensor(torch.tensor([factor, 1.0]))
        return Results(y=(x * x).sqrt() / x)

    expected = expected_results(program, dtype=torch.float16)
    assert program(TensorOptions(torch.device("cpu"), torch.float16))["y"][0] in (0, np.inf)
    assert not any(check_program(program, Device("cpu"), expected, torch.float16))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, partial(nn.LSTM, proj_size=3)])
@pytest.mark.parametrize("layers", [2, 3])
def test_the_probe_reads_the_masks_that_were_used(kind, layers):
    torch.manual_seed(0)
    module = masks.revealing(kind(5, 4, layers, batch_first=True, dropout=0.5, bidirectional=True)).double()
    x = given = torch.rand(3, 7, 5, dtype=torch.float64)
    probe = masks.Probe(module)
    used = np.random.default_rng(0).random((layers - 1, 7, 3, 2 * (module.proj_size or 4))) < 0.7
    with masks.GivenMasks([masks.Mask("", kept) for kept in used]):
        output = module(x)[0]
    (found,) = probe.take()
    assert np.array_equal(found.kept, used.all(0))

    # The reference, which knows only that, gives what single layers give with each mask between them.
    for layer in range(layers):
        x = x * torch.from_numpy(used[layer - 1]).transpose(0, 1) / 0.5 if layer else x
        single = kind(x.size(2), 4, batch_first=True, bidirectional=True).double()
        weights = module.state_dict()
        single.load_state_dict({k: weights[k.replace("_l0", f"_l{layer}")] for k in single.state_dict()})
        x = single(x)[0]
    with masks.GivenMasks([found]):
        for result in (output, module(given)[0]):
            torch.testing.assert_close(result, x, rtol=0, atol=1e-8)


class ByDirection(nn.RNN):
    """As a fused kernel might: a mask for each direction, and a ReLU whose slope at 0 is 1."""

    #: The half of a direction's input whose weights get their gradient from the input without its mask.
    wrong_half = None

    def forward(self, x, state=None):
        if x.dtype == torch.float64:  # the reference
            return super().forward(x, state)
        finals = []
        for layer in range(self.num_layers):
            runs = [self._direction(x, state, layer, n) for n in range(1 + self.bidirectional)]
            x = torch.cat([output for output, _ in runs], -1)
            finals += [final for _, final in runs]
        return x, torch.stack(finals)

    def _direction(self, x, state, layer, reverse):
        number = layer * (1 + self.bidirectional) + reverse
        w_ih, w_hh, b_ih, b_hh = self.all_weights[number]
        dropped = nn.functional.dropout(x, self.dropout) if layer else x
        terms = dropped @ w_ih.T + b_ih + b_hh
        if layer and self.wrong_half:
            is_own = torch.arange(x.size(2)) // self.hidden_size == reverse
            lost = (x - dropped).detach() * (is_own == (self.wrong_half == "own"))
            terms = terms + lost @ (w_ih - w_ih.detach()).T
        h, steps = state[number], {}
        for step in sorted(range(len(x)), reverse=bool(reverse)):
            h = terms[step] + h @ w_hh.T
            h = steps[step] = h.clamp(min=0) if self.mode == "RNN_RELU" else h.tanh()
        return torch.stack([steps[step] for step in range(len(x))]), h


@pytest.mark.parametrize(
    ("label", "wrong_half"),
    [
        ("relu/layers=2/time-first", None),
        ("plain/layers=2/bidirectional/time-first", None),
        ("plain/layers=3/bidirectional/time-first", None),
        ("plain/layers=2/bidirectional/time-first", "own"),
        ("plain/layers=3/bidirectional/time-first", "other"),
    ],
)
def test_gradients_are_held_only_to_the_masks_that_show(label, wrong_half):
    (sample,) = (x.sample for x in scenarios("nn.RNN", torch.float32) if x.sample.label == label)
    module = masks.revealing(sample.module)
    module.inner.__class__, module.inner.wrong_half = ByDirection, wrong_half
    run = partial(dropout._run_revealing, replace(sample, module=module), gradients=True)
    calls = dropout._ProbedCalls()
    results = run(TensorOptions(torch.device("cpu"), torch.float32), call=calls)
    reference = partial(run, call=partial(dropout._call_with, calls.masks[0]))
    expected, found = expected_results(reference), arrays(results)
    wrong = [name for name, x in expected.items() if compare(found[name], x)]
    assert len(wrong) == 2 * bool(wrong_half)
    assert all("weight_ih" in name for name in wrong)


def with_last_row_kept(draw):
    return draw((6, 3, 13, 24)) | (np.arange(13) == 12)[:, None]


@pytest.mark.parametrize(
    ("spoiled", "words"),
    [
        (lambda draw: draw((6, 3, 13, 24)), None),
        (lambda draw: ~draw((6, 3, 13, 24)), "as a whole"),
        (lambda draw: draw((1, 3, 13, 24)).repeat(6, 0), "two calls"),
        (lambda draw: draw((6, 1, 13, 24)).repeat(3, 1), "at lag 312"),
        (with_last_row_kept, "at index 12 of dimension 1"),
    ],
)
def test_only_fair_masks_pass(spoiled, words):
    rng = np.random.default_rng(0)
    kept = spoiled(lambda shape: rng.random(shape) > 0.375)
    calls, visible = [[masks.Mask("x", x)] for x in kept], [masks.Mask("x", np.ones_like(kept[0]))]
    found = [x.message for x in check_masks(calls, visible, 0.375, torch.bfloat16) if x]
    assert any(words in message for message in found) if words else found == []


def test_two_places_may_not_share_a_mask():
    kept = np.random.default_rng(0).random((6, 999)) > 0.375
    *calls, visible = ([masks.Mask("a", x), masks.Mask("b", x)] for x in (*kept, np.ones(999, bool)))
    (found,) = filter(None, check_masks(calls, visible, 0.375, torch.float32))
    assert found.message.startswith("the mask of a and b: draws are not independent")


@pytest.mark.parametrize("dtype", dtypes.HALVES)
def test_each_dtype_of_16_bits_gets_every_level_of_each_factor(dtype):
    for name, levels in {
        "nn.GRU": ["layers=2", "layers=3", "bidirectional", "time-first", "batch-first", "packed"],
        "nn.LSTM": ["plain", "projected", "layers=2", "layers=3", "time-first", "batch-first", "packed"],
        "nn.MultiheadAttention": ["self", "cross", "padded", "causal", "batch-first", "weights"],
    }.items():
        assert {part for x in scenarios(name, dtype) for part in x.sample.label.split("/")} >= set(levels)
