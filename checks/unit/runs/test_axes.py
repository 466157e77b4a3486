"""Each generic axis sees the kind of fault that it is there for, while ordinary calls still pass."""

import pytest

FAULTS = {
    "ignored offset": (
        "layouts",
        "value",
        'kernel("cosh")(lambda x: true_cosh(x.as_strided(x.shape, x.stride(), 0)).to(x.dtype))',
    ),
    "dense write to a strided output": (
        "forms",
        "outside-view",
        """
        @kernel("cosh_")
        def cosh_(x):
            values = true_cosh(x).contiguous()
            x.as_strided(x.shape, values.stride()).copy_(values)
            return x
        """,
    ),
    "wrong at one length": (
        "sizes",
        "value",
        'kernel("cosh")(lambda x: true_cosh(x).to(x.dtype).roll(int(x.numel() == 2049)))',
    ),
    "wrong beyond a size": (
        "many-rows",
        "value",
        """
        @kernel("cosh")
        def cosh(x):
            result = true_cosh(x).to(x.dtype).contiguous()
            result.view(-1)[100_000:] = 1
            return result
        """,
    ),
    "wrong at the end of a transposed result": (
        "many-rows",
        "value",
        """
        @kernel("cosh")
        def cosh(x):
            result = true_cosh(x).to(x.dtype)
            if x.numel() > 100_000:
                result = result.transpose(0, -1).contiguous().transpose(0, -1)
                result[-1] = 1
            return result
        """,
    ),
    "dropped NaN": ("values", "finite", 'kernel("cosh")(lambda x: true_cosh(x.nan_to_num()).to(x.dtype))'),
    "cached result": (
        "state",
        "value",
        """
        cache = {}
        kernel("cosh")(lambda x: cache.setdefault(x.shape, true_cosh(x).to(x.dtype)).clone())
        """,
    ),
    "clobbered input": (
        "layouts",
        "input-changed",
        'kernel("cosh")(lambda x: (true_cosh(x).to(x.dtype), x.stride(-1) == 2 and x.zero_())[0])',
    ),
}


@pytest.mark.parametrize(("axis", "symptom", "backend"), FAULTS.values(), ids=FAULTS)
def test_the_axis_sees_the_fault(torchstone, axis, symptom, backend):
    run = torchstone(f"run --backend cpu --case 'ops/cosh/float32/{{typical,{axis}}}' -n 1", backend=backend)
    assert symptom in {found for _, found in run.failures(f"ops/cosh/float32/{axis}")}
    assert axis == "state" or run.cases["ops/cosh/float32/typical"]["outcome"] == "passed"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_backward_that_is_wrong_in_the_reference_too_is_seen(torchstone, dtype):
    backend = 'kernel("tanh_backward")(lambda grad, y: grad * (1 - y * y) * 1.01)'
    run = torchstone(
        f"run --backend cpu --case 'gradients/tanh/{dtype}/{{backward,forward-mode}}'", backend=backend
    )
    assert [case["outcome"] for case in run.cases.values()] == ["failed", "failed"]


def test_a_backward_that_ignores_the_incoming_layout_is_seen(torchstone):
    backend = """
        @kernel("tanh_backward")
        def backward(grad, y):
            return grad.as_strided(grad.shape, grad.stride(), 0) * (1 - y * y)
    """
    run = torchstone("run --backend cpu --case 'gradients/tanh/float32/backward{,-layouts}'", backend=backend)
    assert [case["outcome"] for case in run.cases.values()] == ["passed", "failed"]


def test_an_element_left_unwritten_does_not_inherit_the_last_result(torchstone):
    backend = """
        @kernel("cosh")
        def cosh(x):
            values, result = true_cosh(x).flatten(), torch.empty(x.shape, dtype=x.dtype)
            written = len(values) - (x.storage_offset() == 3)
            result.view(-1)[:written] = values[:written]
            return result
    """
    run = torchstone("run --backend cpu --case ops/cosh/float32/layouts:*ed", backend=backend)
    assert run.failures("ops/cosh/float32/layouts") == [("4d@misaligned", "value")]
    assert "got 3.396" in run.stdout


@pytest.mark.parametrize(("empty", "symptoms"), [("x.view(x.shape)", set()), ("x", {"aliasing"})])
def test_an_empty_result_may_be_a_view_but_not_the_operand(torchstone, empty, symptoms):
    backend = f'kernel("cosh")(lambda x: true_cosh(x).to(x.dtype) if x.numel() else {empty})'
    run = torchstone("run --backend cpu --case ops/cosh/float32/sizes", backend=backend)
    assert {symptom for _, symptom in run.failures("ops/cosh/float32/sizes")} == symptoms
