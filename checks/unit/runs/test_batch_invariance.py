"""`batch_invariant` is a promise that a profile may make. Without it there are no such cases."""

import pytest

from torchstone.profile.model import Profile
from torchstone.reports.changes import shrunken_claims

RUN = "run --backend cpu -n 1 --no-shrink --case 'ops/*/float32/batch-invariance'"
#: Right to within rounding, but each sum is split in two once the batch is small.
SPLIT = """
@kernel("mv")
def mv(matrix, vector):
    terms = (matrix * vector).numpy()
    parts = 2 if {few} else 1
    sums = [sum(x.cumsum()[-1] for x in __import__("numpy").array_split(row, parts)) for row in terms]
    return torch.tensor(sums, dtype=matrix.dtype)
"""


def test_a_kernel_with_one_order_keeps_the_promise(torchstone):
    run = torchstone(RUN, backend=SPLIT.format(few="False"), profile='batch_invariant = ["mv", "neg"]')
    assert {case["op"]: case["outcome"] for case in run.cases.values()} == {"mv": "passed", "neg": "passed"}


def test_a_sum_that_is_split_only_in_small_batches_breaks_it(torchstone):
    backend = SPLIT.format(few="len(terms) <= 16 and terms.shape[1] > 512")
    run = torchstone(RUN, backend=backend, profile='batch_invariant = ["aten::mv"]')
    assert run.failures("ops/mv/float32/batch-invariance") == [
        ("width=1031", "property"),
        ("width=4096", "property"),
    ]
    assert "in a batch of 17" in run.stdout


def test_without_the_promise_there_is_no_case(torchstone):
    assert "batch-invariance" not in torchstone("list --backend cpu --op mv").stdout


@pytest.mark.parametrize(
    ("name", "problem"), [("nonzero", "nonzero has no independent rows"), ("mmm", "unknown operator")]
)
def test_a_promise_that_cannot_be_tested_is_an_error(torchstone, name, problem):
    run = torchstone(RUN, profile=f'format = 1\nbatch_invariant = ["mm", "{name}"]')
    assert run.status == 2
    assert "profile.toml:2: " in run.stderr
    assert problem in run.stderr


def test_a_promise_that_is_withdrawn_is_a_smaller_claim():
    old, new = Profile(batch_invariant=("mm", "sum")), Profile(batch_invariant=("sum",))
    assert list(shrunken_claims(old, new)) == ["batch invariance is no longer claimed of: mm"]
    assert list(shrunken_claims(new, old)) == []
