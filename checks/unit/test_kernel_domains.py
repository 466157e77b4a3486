"""A kernel's domain is read as it is written, and the calls that are made for it stay inside."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.core.errors import UsageError
from torchstone.core.kernel import Domain, Kernel, domain_of, parse_domain
from torchstone.kernels.axes import AXES, Axes
from torchstone.kernels.into_domain import nearest_size
from torchstone.kernels.opening import subject_of

ATTENTION = "nn.functional.scaled_dot_product_attention"


def softmax(x):
    return x.softmax(-1)


@pytest.mark.parametrize("text", ["ranks=two", "multiple_of=16@x", "fixed=dim", "sizes=", "fast", "finite=2"])
def test_a_bad_domain_is_refused(text):
    with pytest.raises(UsageError):
        parse_domain([text])


sizes = st.integers(1, 64)
by_dimension = st.dictionaries(st.integers(-2, -1), sizes, max_size=2)
domains = st.builds(
    Domain,
    ranks=st.sampled_from([(), (2,), (2, 3)]),
    contiguous=st.booleans(),
    contiguous_rows=st.booleans(),
    finite=st.booleans(),
    multiple_of=by_dimension,
    max_size=by_dimension.map(lambda table: {dim: 64 * size for dim, size in table.items()}),
    power_of_two=st.sampled_from([(), (-1,)]),
)


@given(domains)
def test_a_domain_is_read_back_from_its_words(domain):
    assert parse_domain(domain.words()) == domain


def test_both_spellings_of_a_domain_agree():
    words = "dtypes=float16 ranks=4 sizes=32,64 multiple_of=16@-2 fixed=is_causal:True"
    table = {"dtypes": torch.float16, "ranks": 4, "sizes": [32, 64], "multiple_of": {-2: 16}}
    assert parse_domain([words]) == domain_of(table | {"fixed": {"is_causal": True}})


@given(domains, st.integers(1, 5000))
def test_the_nearest_size_is_admitted_and_none_is_nearer(domain, size):
    admitted = (n for n in range(size, 8193) if domain.admits(n, 1, 2))
    found = nearest_size(domain, size, [(1, 2)])
    assert found is None or domain.admits(found, 1, 2)
    assert found == next(admitted, found)


def calls_of(function, kernel, axis, count):
    subject, (generate, budget, share) = subject_of(kernel, function), AXES[axis]
    candidates = generate(Axes(subject, torch.float32, budget * share, lambda why: None))
    return [x.call for x in itertools.islice(candidates, count)]


@settings(max_examples=15)
@given(domains, st.sampled_from(["typical", "values", "sizes", "layouts", "combinations"]))
def test_every_call_is_inside_the_domain_and_the_same_each_time(domain, axis):
    kernel = Kernel("a:b", "softmax", domain=domain)
    if nearest_size(domain, 1, [(1, 2)]) is None:
        return
    first, second = (calls_of(softmax, kernel, axis, 6) for _ in range(2))
    assert first
    for call, again in zip(first, second, strict=True):
        (x,), (y,) = call.operands, again.operands
        assert (call.label, x.bits.tobytes()) == (again.label, y.bits.tobytes())
        assert x.ndim in (domain.ranks or [x.ndim])
        assert all(domain.admits(size, dim, x.ndim) for dim, size in enumerate(x.shape))
        tensor = torch.empty_strided(x.shape, call.layout_of(x).strides(x.shape))
        assert tensor.is_contiguous() or not domain.contiguous


@pytest.mark.parametrize("axis", ["sizes", "layouts", "values"])
def test_calls_stay_valid_where_sizes_and_flags_depend_on_each_other(axis):
    def attention(q, k, v, is_causal=False, enable_gqa=False):
        raise NotImplementedError

    def norm(x, num_groups, weight=None, bias=None):
        raise NotImplementedError

    for function, like in ((attention, ATTENTION), (norm, "nn.functional.group_norm")):
        kernel = Kernel("a:b", like, domain=Domain(ranks=(4,)), interpreted=True)
        is_valid = subject_of(kernel, function).is_valid
        varied = [x for x in calls_of(function, kernel, axis, 25) if not x.label.startswith(f"{axis}/")]
        assert len(varied) > 15
        assert [x.label for x in varied if not is_valid(x)] == []


def test_an_interpreted_attention_gets_several_tiles_and_every_stride():
    kernel = Kernel("a:b", ATTENTION, domain=Domain(ranks=(4,)), interpreted=True)

    def attention(q, k, v, causal=False):
        raise NotImplementedError

    causal = [x for x in calls_of(attention, kernel, "sizes", 40) if x.kwargs.get("is_causal")]
    lengths = {(x.args[0].shape[2], x.args[1].shape[2]) for x in causal}
    assert any(queries == keys > 128 for queries, keys in lengths)
    assert any(queries > keys > 64 for queries, keys in lengths)
    assert any(keys > queries > 64 for queries, keys in lengths)
    assert any(keys > queries == 1 for queries, keys in lengths)
    varied = [x for x in calls_of(attention, kernel, "layouts", 16) if "=" in x.label.rpartition("+")[2]]
    assert len(varied) > 6
    assert all(min(x.args[0].shape) > 1 for x in varied)
