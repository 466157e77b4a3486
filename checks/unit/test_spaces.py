"""A combination's name alone gives its call, and each generic factor is what its name says."""

import itertools
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.catalogue import spaces
from torchstone.catalogue.bulk import tiled
from torchstone.catalogue.calls import Place
from torchstone.catalogue.covering import AtRandom
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.picking import Pick, levels_in, name_of
from torchstone.core import layouts
from torchstone.core.arrays import encode
from torchstone.core.composed_layouts import composed, in_words, with_repeats
from torchstone.core.slicing import slicing
from torchstone.operators import catalogue, load_oracles
from torchstone.operators.combinations import Combinations
from torchstone.operators.model_operators import MODEL_OPERATORS

OPERATORS = [op for op in catalogue().values() if not op.exclusion_reason("cpu")]
PLACES = (Place.OTHER_DEVICE, Place.SIDE_STREAM)


def content(call):
    operands = [(x.dtype, x.shape, x.bits.tobytes(), call.layout_of(x).name) for x in call.operands]
    return repr(call), call.form, call.place, call.out_layout.name, operands


def linear(dtype=torch.float64, **options):
    return Combinations(catalogue()["nn.functional.linear"], dtype, **options)


def test_the_operators_of_models_exist_and_have_spaces():
    load_oracles()
    assert [name for name in MODEL_OPERATORS if not spaces.declared_space(catalogue()[name])] == []
    named = {subject for subject in spaces.SPACES if isinstance(subject, str)}
    assert named <= {name for op in catalogue().values() for name in (op.name, op.full_name)}


def test_each_operator_gives_the_same_call_for_its_name():
    for number, op in enumerate(OPERATORS):
        supported = op.dtypes("cpu")
        calls = Combinations(op, supported[number % len(supported)], places=PLACES)
        if not op.leaves_out("combinations", calls.dtype):
            drawn = list(itertools.islice(calls.covering(), 3))
            assert drawn, op
            assert content(calls.named(drawn[-1].label)) == content(drawn[-1]), op


@pytest.mark.parametrize("gradients", [False, True])
def test_every_kind_of_call_comes_back_by_its_name(gradients):
    calls = linear(gradients=gradients, places=PLACES)
    drawn = [*calls.covering(), *(call for number in range(8) for call in calls.drawn(3, number))]
    assert len({call.label for call in drawn}) == len(drawn)
    for word in ("repeat", "=0", "place=side-stream", "place=other-device", "data=3-", "layout1="):
        having = [call for call in drawn if word in call.label]
        assert having, word
        for call in having[:: len(having) // 3 + 1]:
            assert content(calls.named(call.label)) == content(call)


def test_a_case_has_all_pairs_but_not_all_triples():
    tally = linear().tally()
    assert tally[2, True] > 500
    assert tally[2, False] <= tally[2, True] // 50  # large calls are too few to meet every level
    assert tally[3, False] > tally[3, True] // 4


def test_exploring_depends_on_the_seed_alone():
    first, again, other = ([content(x) for x in linear().drawn(seed, 4)] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "name",
    ["", "rows=x", "rows=-3", "rows=2", "rows=03", "rows=131136+features=131136", "bias=maybe", "nothing=1",
     "bias=True+rows=3", "plain@layout0=order012",
     "plain@layout0=repeat0", "place=side-stream", "plain@", "rows=" + "9" * 5000],
)  # fmt: skip
def test_a_name_that_no_call_has_gives_none(name):
    assert linear().named(name) is None


@settings(max_examples=150)
@given(st.text("rows=+@.featurlyd0123xNbch-", max_size=40))
def test_any_text_is_a_name_or_is_none(text):
    call = linear().named(text)
    assert call is None or call.label == text


def test_a_new_factor_leaves_old_names_their_calls(monkeypatch):
    load_oracles()
    op = catalogue()["cosh"]

    def before(op, dtype, pick, draw):
        return pick.call(draw.ordinary(pick.sizes("length"), dtype))

    def after(op, dtype, pick, draw):
        rank = pick.choice("rank", (1, 2))
        return pick.call(draw.ordinary(pick.sizes("length") * rank, dtype))

    monkeypatch.setitem(spaces.SPACES, "cosh", spaces.Space(before))
    old = list(Combinations(op, torch.float32).covering())
    monkeypatch.setitem(spaces.SPACES, "cosh", spaces.Space(after))
    assert [content(Combinations(op, torch.float32).named(x.label)) for x in old] == list(map(content, old))


@given(st.lists(st.integers(1, 5), max_size=5).map(tuple), st.integers(0, 999))
def test_a_broadcast_shape_broadcasts_and_comes_back(shape, seed):
    pick = Pick(AtRandom(Random(seed)), 0)
    found = pick.broadcast("other", shape)
    assert np.broadcast_shapes(found, shape) == shape
    assert Pick(levels_in(name_of(pick.levels)), 0).broadcast("other", shape) == found


@st.composite
def composed_names(draw):
    shape = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=5)))
    dims = range(len(shape))
    order = "order" + "".join(map(str, draw(st.permutations(dims))))
    gap = draw(st.sampled_from(["pad", "half", "step"])) + str(draw(st.sampled_from(dims)))
    parts = [part for part in (order, gap, "offset3") if draw(st.booleans())]
    repeated = tuple(dim for dim in dims if draw(st.booleans()))
    return shape, with_repeats(".".join(parts) or "dense", repeated), repeated


@given(composed_names())
def test_a_composed_layout_overlaps_only_where_it_repeats(named):
    shape, name, repeated = named
    layout = composed(name, len(shape))
    storage = torch.arange(layout.extent(shape))
    view = storage.as_strided(shape, layout.strides(shape), layout.offset)
    assert len(view.unique()) == np.prod([size for dim, size in enumerate(shape) if dim not in repeated])
    assert view.max() < len(storage) - layouts.GUARD
    if steps := slicing(shape, layout):
        assert torch.equal(steps.apply(storage), view)


def test_a_layout_has_the_strides_of_the_view_that_it_names():
    whole = torch.empty(2, 6, 4, 5).to(memory_format=torch.channels_last)
    assert composed("channels-last.half1", 4).strides((2, 3, 4, 5)) == whole[:, :3].stride()
    assert (
        composed("order102.step2", 3).strides((2, 3, 4))
        == torch.empty(3, 2, 8).transpose(0, 1)[..., ::2].stride()
    )
    assert (
        composed("pad2.repeat1", 3).strides((2, 3, 4))
        == torch.empty(2, 1, 7)[..., :4].expand(2, 3, 4).stride()
    )
    assert composed("channels-last", 4) is layouts.CHANNELS_LAST
    assert in_words("transposed.half0") == ["is transposed", "is a slice of dimension 0"]
    assert [composed(name, 2) for name in ("order012", "pad2", "channels-last", "step0.transposed", "")] == [
        None
    ] * 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex32, torch.bool], ids=str)
def test_a_tiled_operand_has_the_bits_of_its_values(dtype):
    operand = tiled((3, 7000), lambda shape: Draw("").ordinary(shape, dtype))
    assert operand.shape == (3, 7000)
    assert operand.bits.tobytes() == encode(operand.data, dtype).tobytes()


def test_a_tie_in_16_bits_gets_no_incoming_gradient():
    """Among so many pairs, some would have equal directions if those had 16 bits too."""
    calls = Combinations(catalogue()["topk"], torch.bfloat16, gradients=True)
    call = calls.named("others=4097+k=1+keys=ties")
    keys, incoming = call.origin.args[0].data, call.args[2][0].data
    is_tied = keys[:, 0] == keys[:, 1]
    assert is_tied.any()
    assert np.array_equal(incoming[:, 0] == 0, is_tied)
