"""Runs of the `gradients` suite: what they catch, what they call their reference, and what they need."""

FORGETS_MASKED_ROWS = """
from torchstone import sim

def backward(grad, output, dim, dtype):
    right = grad - output.exp() * grad.sum(dim, keepdim=True)
    return right.masked_fill(output.isneginf().any(dim, keepdim=True), 0)

sim.substitute("_log_softmax_backward_data", backward)
"""


def test_a_fault_in_masked_rows_fails_and_disclaimed_forms_are_left_out(torchstone):
    outcome = torchstone(
        "run -n 1 --backend sim --case gradients/{log_softmax,masked.log_softmax}/float32/backward"
        " --case gradients/add/float64/{backward,double-forward}",
        backend=FORGETS_MASKED_ROWS,
        profile="""
        format = 1
        [capabilities]
        inplace = false
        function_transforms = false
        """,
    )
    assert outcome.status == 1
    assert ("causal", "value") in outcome.failures("gradients/log_softmax/float32/backward")
    assert outcome.cases["gradients/masked.log_softmax/float32/backward"]["outcome"] == "failed"

    add = outcome.cases["gradients/add/float64/backward"]
    assert (add["outcome"], add["oracle"]) == ("passed", "cpu")
    assert outcome.cases["gradients/add/float64/double-forward"]["outcome"] == "unclaimed"
    assert "the capability inplace is not claimed" in str(add)


def test_only_finite_differences_judge_the_cpu_in_double_precision(torchstone):
    outcome = torchstone("run -n 1 --backend cpu --case gradients/{sin,float}/float64/backward")
    assert outcome.status == 0
    assert outcome.cases["gradients/sin/float64/backward"]["oracle"] == "relation"
    # Steps cannot see past a cast to float32, so only the CPU's own values are left.
    assert "the only reference is this very kernel" in str(outcome.cases["gradients/float/float64/backward"])
