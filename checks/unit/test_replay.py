"""Recorded calls are made at their real sizes, and one period of their results judges all of them."""

import math
from collections import Counter

import numpy as np
import pytest
import torch

from torchstone.accuracy.expected import exact, within
from torchstone.accuracy.tiled_results import compare_tiled
from torchstone.core import layouts
from torchstone.core.arrays import array, encode, read
from torchstone.core.immutable import altered
from torchstone.core.placement import Placed, same_bytes
from torchstone.core.tiling import Tiled, fill
from torchstone.core.vocabulary import OracleKind, Symptom
from torchstone.device.device import Device
from torchstone.explain.trials import observe
from torchstone.models import recordings
from torchstone.models.format import RecordedCall, Tensor
from torchstone.models.replay import costs, overloads, periods, resizing
from torchstone.models.replay.aten_calls import AtenCall, TensorSpec
from torchstone.models.replay.model_cases import cases_of, slices_of
from torchstone.models.replay.replayed_calls import Replay, UnreplayableError
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile


def repeated(period, shape):
    return period[np.ix_(*(np.arange(n) % p for n, p in zip(shape, period.shape, strict=True)))]


def some_shapes(seed, count=60):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        whole = tuple(map(int, rng.integers(1, 14, rng.integers(1, 5))))
        yield rng, tuple(int(rng.integers(1, n + 1)) for n in whole), whole


def shipped_calls():
    for name in recordings.shipped_names():
        for case in cases_of(name).values():
            yield from ((case, label, call) for label, call in case.calls.items())


def test_a_period_fills_any_shape_in_any_order():
    for rng, small, whole in some_shapes(1):
        period = rng.integers(0, 1000, small)
        assert np.array_equal(
            fill(np.empty(whole, int, order=rng.choice(["C", "F"])), period), repeated(period, whole)
        )


@pytest.mark.parametrize("layout", [layouts.PLAIN, layouts.MISALIGNED, layouts.STRIDED])
def test_a_tiled_operand_arrives_whole(layout):
    for rng, small, whole in some_shapes(2, 20):
        period = array(rng.integers(-99, 99, small), torch.bfloat16)
        placed = Placed(Tiled.of(period, whole), layout, torch.device("cpu"))
        assert np.array_equal(read(placed.tensor).data, repeated(period.data, whole))
        assert placed.changes() == (0, 0)


def test_any_one_wrong_element_is_found_and_named():
    for rng, small, whole in some_shapes(3):
        period = rng.integers(1, 99, small).astype(float)
        want = altered(within(period, torch.float32, 0.25, "a test"), whole=whole)
        got = repeated(period, whole) + rng.uniform(-0.2, 0.2, whole) * rng.integers(2)
        assert compare_tiled(encode(got, torch.float32), torch.float32, want) == []
        index = tuple(int(rng.integers(n)) for n in whole)
        got[index], symptom = [(got[index] + 1, Symptom.VALUE), (np.nan, Symptom.NAN)][rng.integers(2)]
        (found,) = compare_tiled(encode(got, torch.float32), torch.float32, want)
        assert found.symptom is symptom
        assert f"at {list(index)}; 1 of {got.size} elements wrong" in found.message


def test_a_wrong_period_and_a_wrong_shape_are_found():
    want = altered(exact([[1, 2]], torch.int64), whole=(3, 5))
    (found,) = compare_tiled(repeated(np.array([[1, 3]]), (3, 5)), torch.int64, want)
    assert found.extent.elements == 6
    (found,) = compare_tiled(np.array([[1, 2]]), torch.int64, want)
    assert found.symptom is Symptom.SHAPE


def test_large_storages_are_compared_to_their_last_byte():
    first = np.zeros(2**18 + 5, np.int16)
    second = first.copy()
    assert same_bytes(first, second)
    second[-1] = 256
    assert not same_bytes(first, second)


def test_another_shape_keeps_the_kind_of_layout():
    for rng, small, whole in some_shapes(4, 200):
        order, step = rng.permutation(len(whole)), int(rng.integers(1, 3))
        base = torch.empty([whole[d] * step + int(rng.integers(3)) for d in order], device="meta")
        view = base.permute(*np.argsort(order))[tuple(slice(0, n * step, step) for n in whole)]
        spec = TensorSpec(torch.float32, whole, view.stride()).with_shape(small)
        assert not spec.may_overlap
        dims = [d for d in range(len(small)) if small[d] > 1]
        assert sorted(dims, key=spec.strides.__getitem__) == sorted(dims, key=view.stride().__getitem__)


def test_every_name_in_the_table_has_an_operator_and_an_overload():
    named = [entry.partition("=")[0] for entries in overloads._TABLE.values() for entry in entries.split()]
    assert sorted(named) == sorted(overloads.replayable())
    assert [x for x in named if not hasattr(torch.ops.aten, x) and not hasattr(torch.ops.aten, f"{x}_")] == []


def test_the_shipped_calls_have_independent_oracles():
    """One call of each overload is built, cut down, to see what judges it. All must pass on the CPU."""
    counts, smallest = Counter(), {}
    for case, label, call in shipped_calls():
        key = (call.overload, call.backward) if case.op else None
        counts[key] += 1
        rank = call.dtype != torch.float32, costs.run_time(call) < 2**18, costs.run_time(call)
        smallest[key] = min(smallest.get(key, (rank, label, call)), (rank, label, call), key=lambda x: x[:2])
    independent, wrong = 0, []
    for key, (_, label, call) in smallest.items():
        made = Replay(call, label).fitted(2**23) if key else None
        if made and call.dtype == torch.float32:
            wrong += [
                (label, x.message) for x in observe(Device("cpu"), Claims(Profile()), made, made.expected)[1]
            ]
        independent += counts[key] * bool(made and made.expected.kind is OracleKind.INDEPENDENT)
    assert wrong == []
    assert independent > 0.95 * counts.total()


def test_no_period_divides_its_size_and_the_oracle_stays_small():
    product = AtenCall.of(
        RecordedCall("aten::mm", (Tensor("float32", (61 * 31, 512)), Tensor("float32", (512, 14336))))
    )
    left, right = periods.period_of(product, overloads.replayable()["mm"].rule).call.args
    assert left.shape[1] == right.shape[0] == 512
    assert 1 < left.shape[0] < 62
    assert 1 < right.shape[1] < 62
    assert 61 * 31 % left.shape[0]
    assert 14336 % right.shape[1]


def test_a_call_is_cut_down_only_if_it_must_be_and_then_fits():
    calls = [
        call for _, _, call in shipped_calls() if call.packet in ("mm", "convolution", "embedding", "cat")
    ]
    for index in np.random.default_rng(5).choice(len(calls), 25):
        call, limit = calls[index], 2**24
        made = resizing.cut_down(call, lambda x, limit=limit: costs.memory(x) / limit)
        assert (made is call) == (costs.memory(call) <= limit)
        assert limit / 8 < costs.memory(made) <= limit or made is call


def test_an_invalid_call_is_not_made():
    call = AtenCall.of(RecordedCall("aten::mm", (Tensor("float32", (2, 3)), Tensor("float32", (4, 5)))))
    with pytest.raises(UnreplayableError, match="refuses"):
        Replay(call, "mm").fitted(2**20)


def test_recorded_indices_keep_their_range():
    weight, indices = Tensor("float32", (5000, 8)), Tensor("int64", (2, 20), range=(17, 4242))
    data = (
        Replay(AtenCall.of(RecordedCall("aten::embedding", (weight, indices))), "e")
        .fitted(2**30)
        .args[1]
        .data
    )
    assert (data.min(), data.max()) == (17, 4242)


def test_each_model_has_a_slice_and_the_small_one_is_whole():
    for name in recordings.shipped_names():
        sliced, whole = (
            sum(map(len, slices_of(name).values())),
            sum(len(x.calls) for x in cases_of(name).values()),
        )
        assert sliced == whole if name == "llama-tiny.infer" else math.ceil(whole / 5) <= sliced <= whole
