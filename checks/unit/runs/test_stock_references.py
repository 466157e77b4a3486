"""Code that replaces PyTorch's for the CPU never computes its own reference."""

import pytest

WRAP = """
    def wrap(name, change, key="CPU"):
        stock = torch.library.get_kernel(f"aten::{name}", key)
        def changed(keys, *args, **kwargs):
            return change(stock.call_boxed(keys, *args, **kwargs))
        library.impl(name, changed, key, with_keyset=True)
"""


def symptoms(run):
    return {name: {x["symptom"] for x in case.get("failures", [])} for name, case in run.cases.items()}


def selecting(cases):
    return " ".join(f"--case {case}" for case in cases)


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_modules_optimizers_workloads_and_gradients_see_a_wrong_kernel(torchstone, device):
    backend = f"""{WRAP}
    wrap("_log_softmax", lambda x: x * 1.01)
    wrap("sqrt", lambda x: x * 1.01)
    wrap("addmm", lambda x: x * 1.01)
    library.impl("softplus_backward", lambda incoming, x, *rest: incoming * 0.5, "CPU")
    if {device == "sim"}:
        import torchstone.sim
        for name in ("_log_softmax", "sqrt", "addmm", "softplus_backward"):
            torchstone.sim.substitute(name, getattr(torch.ops.aten, name))
    """
    wrong = [
        "training/nn.LogSoftmax/float32/modules", "training/Adagrad/float32/optimizers:single/#0",
        "workloads/mlp/float32/inference", "gradients/nn.functional.softplus/float32/backward",
    ]  # fmt: skip
    right = ["training/nn.Tanh/float32/modules", "gradients/mul/float32/double-backward"]
    found = symptoms(torchstone(f"run --backend {device} -n 1 {selecting(wrong + right)}", backend=backend))
    assert found == {x.partition(":")[0]: {"value"} for x in wrong} | {x: set() for x in right}


@pytest.mark.parametrize(
    "backend",
    [
        "torch.nn.functional.softsign = lambda x: x / (1.1 + x.abs())",
        "torch.nn.Softsign.forward = lambda self, x: x / (1.1 + x.abs())",
        "torch.nn.modules.module.register_module_forward_hook(lambda module, args, result: result * 1.1)",
        'library.impl("abs", lambda x: x * x.sign().detach() * 1.1, "AutogradCPU")',
    ],
)
def test_so_they_do_what_replaces_a_function_a_method_or_autograd(torchstone, backend):
    run = torchstone("run --backend cpu -n 1 --case training/nn.Softsign/float32/modules", backend=backend)
    assert list(symptoms(run).values()) == [{"value"}]


def test_a_call_without_an_oracle_sees_a_kernel_that_was_registered_late(torchstone):
    """The first case has a reference computed before the kernel is there."""
    backend = f"""{WRAP}
    from torchstone.operators.references import ORACLES
    del ORACLES["cosh"], ORACLES["acos"]
    once = [lambda: wrap("cosh", lambda x: x * 1.01)]
    wrap_late = lambda x: (once and once.pop()(), x)[1]
    import torchstone.sim
    torchstone.sim.substitute("acos", lambda x: wrap_late(x.acos()))
    torchstone.sim.substitute("cosh", torch.cosh)
    """
    run = torchstone("run --backend sim -n 1 --case 'ops/{acos,cosh}/float32/typical'", backend=backend)
    assert ["value" in found for found in symptoms(run).values()] == [False, True]


def test_work_that_needs_the_backends_own_code_is_not_called_a_pass(torchstone):
    backend = """
        class Linear(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x) * 1.1

        torch.nn.modules.transformer.Linear = Linear
    """
    line = "run --backend cpu -n 1 --case training/nn.TransformerEncoderLayer/float32/modules:train/#0"
    run = torchstone(line, backend=backend)
    (case,) = run.cases.values()
    assert (run.status, "replaces PyTorch's code" in case["reason"]) == (3, True)


def test_a_backend_that_behaves_has_its_references_in_its_own_process(torchstone):
    def forbid():
        from torchstone.runner import twin

        twin.Shipper = None

    torchstone.before = forbid
    cases = ["training/SGD/float32/optimizers:single/#0", "training/nn.Tanh/float32/modules"]
    run = torchstone(f"run --backend sim -n 1 {selecting(cases)}")
    assert [case["outcome"] for case in run.cases.values()] == ["passed", "passed"]
