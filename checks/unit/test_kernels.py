"""`check_kernel` passes right kernels, catches the bugs that real ones have, and keeps to a domain."""

import pytest
import torch
import torch.nn.functional as F

from torchstone.kernels import refusals
from torchstone.kernels.procedures import GuardedAllocations
from torchstone.testing import check_kernel

ROWS = {"dtypes": "float32", "ranks": 2, "finite": True}
ATTENTION = "nn.functional.scaled_dot_product_attention"


@pytest.fixture(autouse=True)
def no_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


def check(function, domain=ROWS, **how):
    return check_kernel(function, domain=domain, level="smoke", **how)


def softmax(x):
    e = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    return (e / e.sum(-1, keepdim=True)).to(x.dtype)


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_example():
    return torch.randn(4, 24), torch.randn(4, 24)


def rope(x, cos, sin):
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def rope_example():
    angles = torch.arange(8.0)[:, None] * 0.5 ** torch.arange(8)
    return torch.randn(2, 3, 8, 16), angles.cos(), angles.sin()


def fused_swiglu(backward):
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, gate, up):
            ctx.save_for_backward(gate, up)
            return (gate.float() / (1 + (-gate.float()).exp()) * up).to(gate.dtype)

        @staticmethod
        def backward(ctx, incoming):
            gate, up = (x.float() for x in ctx.saved_tensors)
            s = gate.sigmoid()
            return backward(incoming, up * s * (1 + gate * (1 - s)), gate * s)

    return Fused.apply


def as_if_dense(x):
    spare = torch.cat([x.as_strided([x.untyped_storage().nbytes() // 4], [1], 0), torch.zeros(x.numel())])
    return spare[x.storage_offset() :][: x.numel()].view(x.shape)


def cached():
    known = {}
    return lambda x: known.setdefault((x.data_ptr(), x.shape), softmax(x)).clone()


def in_one_buffer():
    known = {}
    return lambda x: known.setdefault(x.shape, torch.empty(x.shape)).copy_(softmax(x))


def past_the_end(x):
    y = torch.empty(x.shape).copy_(softmax(x))
    y.as_strided([1], [1], y.numel()).zero_()
    return y


def reading_on(x):
    return softmax(x) + 0 * x.as_strided([1], [1], x.untyped_storage().nbytes() // 4 - 1)


SOFTMAX_BUGS = {
    "no maximum": (lambda x: x.exp() / x.exp().sum(-1, keepdim=True), "values"),
    "padding of zeros": (lambda x: softmax(F.pad(x, (0, -x.shape[1] % 16)))[:, : x.shape[1]], "typical"),
    "half precision": (lambda x: softmax(x).half().float(), "typical"),
    "changed input": (lambda x: softmax(x.sub_(x.amax(-1, keepdim=True))), "typical"),
    "ignored strides": (lambda x: softmax(as_if_dense(x)), "layouts"),
    "one block": (lambda x: torch.cat([softmax(part) for part in x.split(1024, -1)], -1), "values"),
    "cached": (cached(), "(typical|state)"),
    "one buffer": (in_one_buffer(), "state"),
    "write past the end": (past_the_end, "typical"),
    "read past the end": (reading_on, "typical"),
}


def test_a_right_kernel_passes_and_is_seen_to_run():
    calls = []
    report = check(lambda x: calls.append(x.dtype) or softmax(x), {"ranks": 2}, like="softmax")
    assert report.calls == len(calls) > 100
    assert set(calls) == {torch.float32, torch.float16, torch.bfloat16}
    assert {case.outcome for case in report.cases} == {"passed"}
    assert "Domain: ranks=2" in str(report)


@pytest.mark.parametrize("bug", SOFTMAX_BUGS)
def test_a_bug_is_caught_by_the_axis_that_is_for_it(bug):
    kernel, axis = SOFTMAX_BUGS[bug]
    with pytest.raises(AssertionError, match=f"FAILED kernel/softmax/float32/{axis}"):
        check(kernel, like="softmax")


@pytest.mark.parametrize(
    ("like", "kernel"),
    [
        ("add", lambda x, y: x + y),
        ("cross_entropy", lambda logits, labels: F.cross_entropy(logits, labels)),
        ("embedding", lambda table, rows, sparse=False, norm_type=2.0: F.embedding(rows, table)),
    ],
)
def test_operators_that_broadcast_index_or_give_a_scalar_can_be_checked(like, kernel):
    report = check(kernel, {"dtypes": "float32", "finite": True}, like=like)
    assert report.cases[-1].id.endswith("backward")
    assert report.cases[-1].checks > 5


def test_parameters_are_matched_by_their_usual_names():
    def norm(x, epsilon, beta, gamma):
        return F.layer_norm(x.double(), x.shape[-1:], gamma.double(), beta.double(), epsilon).float()

    def misplaced(x, weight, bias, eps):
        x = x.double()
        return ((x - x.mean(-1, True)) / (x.std(-1, False, True) + eps) * weight + bias).float()

    assert check(norm, ROWS | {"no_backward": True}, like="layer_norm").checks > 30
    with pytest.raises(AssertionError, match="FAILED"):
        check(misplaced, like="layer_norm")


def test_a_custom_operator_without_a_backward_pass_says_so():
    @torch.library.custom_op("torchstone_checks::softmax", mutates_args=())
    def custom(x: torch.Tensor) -> torch.Tensor:
        return softmax(x)

    assert "Left out: the kernel has no backward pass" in str(check(custom, like="softmax"))


def test_a_reference_judges_both_passes():
    kernel = fused_swiglu(lambda incoming, gate, up: (incoming * gate, incoming * up))
    report = check(kernel, {"dtypes": ["float32", "float16"]}, reference=swiglu, example=swiglu_example)
    assert {case.outcome for case in report.cases} == {"passed"}
    assert report.cases[-1].id.endswith("float16/backward")
    assert "swiglu in double precision" in str(report)


@pytest.mark.parametrize(
    "backward",
    [
        lambda incoming, gate, up: (incoming * gate * 1.001, incoming * up),
        lambda incoming, gate, up: (incoming * gate, None),
        lambda incoming, gate, up: (as_if_dense(incoming) * gate, incoming * up),
    ],
)
def test_a_wrong_gradient_is_caught(backward):
    with pytest.raises(AssertionError, match=r"FAILED \S+/float32/backward"):
        check(fused_swiglu(backward), reference=swiglu, example=swiglu_example)


def test_sizes_that_the_example_has_equal_by_chance_vary_apart_and_tables_may_stay_wide():
    seen = set()

    def kernel(x, cos, sin):
        if cos.dtype != torch.float32:
            raise ValueError("the tables must be float32")
        seen.add(tuple(cos.shape))
        return rope(x, cos, sin)

    report = check(kernel, {"dtypes": "float16", "no_backward": True}, reference=rope, example=rope_example)
    assert any(length > width for length, width in seen)
    assert any(length < width for length, width in seen)
    assert report.refusals == 0


def test_a_weights_gradient_that_is_summed_in_half_precision_is_caught():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, incoming):
            x, weight = ctx.saved_tensors
            return incoming * weight, sum(incoming * x)

    example = torch.randn(4, 24), torch.randn(24)
    domain = {"dtypes": "float16", "contiguous": True}
    with pytest.raises(AssertionError, match=r"FAILED \S+/float16/backward"):
        check(Scale.apply, domain, reference=torch.mul, example=example)


def test_a_backward_pass_may_not_overwrite_the_result():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(ctx, incoming):
            return ctx.saved_tensors[0].detach().mul_(incoming)

    with pytest.raises(AssertionError, match="overwrote the forward pass's result"):
        check(lambda x: Exp.apply(x), like="exp")


def test_a_table_does_not_repeat_with_the_examples_length():
    def restarting(x, cos, sin):
        return rope(x, *(table[torch.arange(len(table)) % 32] for table in (cos, sin)))

    def example():
        angles = torch.outer(torch.arange(16.0), 0.5 ** torch.arange(4))
        return torch.randn(2, 3, 16, 8), angles.cos(), angles.sin()

    domain = {"dtypes": "float32", "constants": ["cos", "sin"]}
    assert check(lambda x, cos, sin: rope(x, cos, sin), domain, reference=rope, example=example).checks > 30
    with pytest.raises(AssertionError, match="FAILED"):
        check(restarting, domain, reference=rope, example=example)


def test_attention_gets_values_of_another_width_unless_its_domain_says_not():
    def attention(q, k, v):
        result = F.scaled_dot_product_attention(q.double(), k.double(), v.double()).float()
        return result * (torch.arange(v.shape[-1]) < q.shape[-1])

    domain = {"dtypes": "float32", "ranks": 4, "finite": True, "no_backward": True}
    assert check(attention, domain | {"same_width": True}, like=ATTENTION).checks > 10
    with pytest.raises(AssertionError, match="FAILED"):
        check(attention, domain, like=ATTENTION)


def test_a_whole_block_of_a_row_is_masked():
    def online(x):
        is_lost = (x[:, :1024] == -torch.inf).all(-1, keepdim=True) & (x.shape[-1] > 1024)
        return torch.where(is_lost, torch.nan, softmax(x))

    with pytest.raises(AssertionError, match=r"FAILED \S+/values:\S+padded-left"):
        check(online, {"dtypes": "float32", "ranks": 2}, like="softmax")


def test_only_a_kernel_that_says_so_may_overwrite_the_incoming_gradient():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, dy: dy * 2 if 0 in dy.stride() else dy.mul_(2))

    how = {"reference": lambda x: x + x, "example": (torch.randn(4, 8),)}
    assert check(lambda x: Twice.apply(x), ROWS | {"in_place": True}, **how).cases[-1].checks > 5
    with pytest.raises(AssertionError, match="declare in_place"):
        check(lambda x: Twice.apply(x), **how)


def test_a_default_of_the_kernels_own_is_caught():
    def norm(x, weight, eps=None):
        eps = 1e-6 if eps is None else eps
        return F.rms_norm(x.double(), x.shape[-1:], weight.double(), eps).float()

    with pytest.raises(AssertionError, match=r"FAILED \S+/typical:\S+without-eps"):
        check(norm, like="rms_norm")


def test_each_dimension_is_empty_in_turn_and_each_head_size_is_causal():
    shapes, heads = set(), set()

    def attention(q, k, v, is_causal=False):
        heads.add((q.shape[-1], is_causal, min(q.shape[-2], k.shape[-2]) > 32))
        return F.scaled_dot_product_attention(q.double(), k.double(), v.double(), is_causal=is_causal).float()

    domain = {"dtypes": "float32", "finite": True, "no_backward": True}
    check_kernel(
        lambda x: shapes.add(x.shape) or x.softmax(-1), like="softmax", domain=ROWS | {"empty": True}
    )
    assert {tuple(n == 0 for n in shape) for shape in shapes} >= {(True, False), (False, True)}
    check_kernel(attention, like=ATTENTION, domain=domain | {"ranks": 4})
    assert heads >= {(size, True, True) for size in (16, 32, 64, 80, 128)}


def test_offsets_past_32_bits_are_reached_on_request():
    def wrapping(x):
        starts = (torch.arange(len(x)) * x.stride(0)).int() + torch.tensor(x.storage_offset())
        return softmax(torch.stack([x.as_strided(x.shape[1:], x.stride()[1:], n) for n in starts.tolist()]))

    domain = ROWS | {"no_backward": True}
    assert check(wrapping, domain, like="softmax").checks > 30
    assert check(lambda x: softmax(x), domain | {"huge_offsets": True}, like="softmax").checks > 30
    with pytest.raises(AssertionError, match=r"FAILED \S+/large:\S+far-apart"):
        check(wrapping, domain | {"huge_offsets": True}, like="softmax")


def test_a_size_that_may_outgrow_its_partner_does_and_operands_broadcast_on_request():
    seen = set()

    def partial_rope(x, cos, sin):
        width = 2 * cos.shape[-1]
        return torch.cat([rope(x[..., :width], cos, sin), x[..., width:]], -1)

    def kernel(x, cos, sin):
        seen.add((x.shape[-1] > 4 * cos.shape[-1], len(cos) < len(sin)))
        return partial_rope(x, cos, sin)

    domain = {"dtypes": "float32", "no_backward": True, "broadcasts": True}
    check_kernel(kernel, reference=partial_rope, example=rope_example, domain=domain)
    assert seen >= {(True, False), (False, True)}


@pytest.mark.parametrize("how", ["like", "reference"])
def test_indices_follow_the_size_that_they_index(how):
    seen = set()

    def loss(logits, labels):
        if labels.is_floating_point():
            raise ValueError("no probabilities")
        seen.add((logits.shape[1], int(labels.max())))
        return F.cross_entropy(logits.double(), labels).float()

    example = torch.randn(5, 40), torch.tensor([39, 30, -100, 35, 20])
    truth = {"like": "cross_entropy"} if how == "like" else {"reference": F.cross_entropy, "example": example}
    check(loss, ROWS | {"no_backward": True}, **truth)
    assert any(classes > 1000 and last == classes - 1 for classes, last in seen)
    assert any(classes < 20 for classes, _ in seen)


def narrow(x):
    if x.shape[-1] > 40:
        raise ValueError(f"{x.shape[-1]} is too wide")
    return softmax(x)


def test_a_refusal_is_no_wrong_answer():
    report = check(narrow, like="softmax")
    assert report.refusals > 0
    assert "the kernel refused: ValueError: N is too wide" in str(report)
    with pytest.raises(AssertionError, match="is too wide"):
        check(narrow, like="softmax", fail_on_refusal=True)
    assert check(narrow, ROWS | {"max_size": 40}, like="softmax", fail_on_refusal=True).refusals == 0


def test_only_a_refusal_is_called_one():
    def clumsy(x):
        return softmax(x) if x.shape[-1] <= 40 else x[0, 0, 0, 0, 0]

    with pytest.raises(AssertionError, match="REFUSED kernel/softmax"):
        check(narrow, like="softmax", fail_on_refusal=True)
    with pytest.raises(AssertionError, match="FAILED kernel/softmax"):
        check(clumsy, like="softmax", fail_on_refusal=True)


@pytest.mark.parametrize("domain", [ROWS, {"no_backward": True}])
def test_a_kernel_that_refuses_everything_does_not_pass(domain):
    def never(x):
        raise NotImplementedError("to do")

    with pytest.raises(AssertionError, match="to do"):
        check(never, domain, like="signbit")


def stated():
    raise TypeError("float64 is not supported")


@pytest.mark.parametrize(
    ("function", "is_refusal"),
    [
        (stated, True),
        (lambda: int("x"), True),
        (lambda: torch._check(False), True),
        (lambda: torch.ones(2, 3).T.view(-1), False),
        (lambda: torch.ones(2).stride(1), False),
        (lambda: 1 // 0, False),
    ],
)
def test_an_accident_is_no_refusal(function, is_refusal):
    with pytest.raises(Exception) as caught, GuardedAllocations():  # noqa: PT011
        function()
    assert refusals.is_refusal(caught.value) is is_refusal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either like="),
        ({"like": "softmax", "reference": swiglu, "example": swiglu_example}, "either like="),
        ({"reference": swiglu}, "either like="),
        ({"like": "sofmax"}, "softmax"),
        ({"like": "softmax", "domain": {"rank": 2}}, "ranks"),
        ({"like": "softmax", "domain": {"multiple_of": 0}}, "bad domain"),
        ({"like": "softmax", "domain": {"dtypes": "int8"}}, "not defined for int8"),
        ({"like": "softmax", "level": "quick"}, "quick"),
        ({"like": "matmul"}, "no parameter for"),
        ({"reference": swiglu, "example": lambda: torch.ones(3)}, "must be a tuple"),
        ({"reference": swiglu, "example": (torch.ones(3),)}, "on the example, the reference gives TypeError"),
        ({"reference": softmax, "example": (torch.ones(3),)}, "its own reference"),
        ({"reference": 3, "example": (torch.ones(3),)}, "not callable"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_kernel(softmax, **arguments)
