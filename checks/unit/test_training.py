"""The bounds of modules and workloads admit what they should, stay sharp, and lead to the wrong operator."""

import numpy as np
import pytest
import torch
from faults.isolation import in_fork
from torch import nn

from torchstone.core import numerics
from torchstone.core.discovery import import_all
from torchstone.device.device import Device
from torchstone.support.training import modules, optimizers
from torchstone.support.training.comparison import verdicts
from torchstone.support.training.programs import Place, Results
from torchstone.support.training.reference import RandomError, expectations
from torchstone.support.training.workloads import WORKLOADS


def messages(program, expected, device="cpu"):
    return [mismatch.message for mismatch in verdicts(program, Device(device), expected) if mismatch]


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
        expected = expectations(program)
        yield messages(program, expected, "sim")
        planted.arm()
        yield messages(program, expected, "sim")

    clean, (message,) = in_fork(sights)
    assert clean == []
    assert message.startswith(result)
    assert f"the first operator that differs is aten::{operator}," in message


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_kink_or_amplified_noise_blunts_a_workload(name):
    for result, expected in expectations(WORKLOADS[name].train).items():
        assert np.max(expected.bound) <= 2e-3 * np.abs(expected.values).max(), result


def relu_gradient(offset):
    def program(place, shift=0.0):
        x = place.tensor(torch.tensor([0.3])).requires_grad_()
        (x - place.tensor(torch.tensor([0.3 - offset])) + shift).relu().backward()
        return Results(gradient=x.grad)

    return program


@pytest.mark.parametrize(("offset", "passes"), [(6e-8, True), (1e-3, False)])
def test_either_side_of_a_kink_passes_only_where_rounding_can_reach_it(offset, passes):
    program = relu_gradient(offset)
    assert (not messages(lambda place: program(place, -2 * offset), expectations(program))) == passes


def test_a_gradient_that_is_truly_zero_may_be_rounding_error():
    torch.manual_seed(0)
    sample = modules.Sample(
        "", nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4)), (torch.randn(5, 3, 9),), {}
    )

    def program(place):
        return sample.run(place, training=True, gradients=True)

    expected = expectations(program)
    bias = expected["the gradient of 0.bias"]
    assert np.abs(bias.values).max() < 1e-12 < np.max(bias.bound) < 1e-3
    assert program(Place(torch.device("cpu"), torch.float32))["the gradient of 0.bias"].any()
    assert messages(program, expected) == []


def test_a_random_program_has_no_reference():
    with pytest.raises(RandomError):
        expectations(lambda place: Results(y=nn.functional.dropout(place.tensor(torch.ones(99)))))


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
            yield np.max(expectations(sample.run, sample.has_products)["parameter 1"].bound)

    plain, declared = in_fork(bounds)
    assert (declared > plain) == widened
