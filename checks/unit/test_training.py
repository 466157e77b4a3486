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
from torchstone.support.training.comparison import check_program
from torchstone.support.training.programs import Results, TensorOptions
from torchstone.support.training.reference import RandomResultsError, expected_results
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
