"""The reader and writer of recordings, and the shipped ones."""

import contextlib
import json
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from torchstone.core import dtypes
from torchstone.core.errors import UsageError
from torchstone.models import format, recordings
from torchstone.models.format import Complex, Constant, RecordedCall, Recording, Tensor

DOCS = Path(__file__).parents[2] / "docs"
X = Tensor("float32", (2, 3), (1, 2), offset=5)
CALLS = (
    RecordedCall("aten::mm", (X, Tensor("float32", (3, 4)))),
    RecordedCall("aten::add.Tensor", (X, replace(X, same_as=0)), {"alpha": 2.0}, count=3),
)
SAMPLE = Recording(1, "mine", "Größe", "2.13.0", "cpu", CALLS)
CONTENT = recordings.encode(SAMPLE)

finite = st.floats(allow_nan=False, allow_infinity=False)
tensors = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 999)), max_size=5).flatmap(
    lambda dims: st.builds(
        Tensor,
        st.sampled_from(format.DTYPES),
        st.just(tuple(size for size, _ in dims)),
        st.sampled_from([None, tuple(stride for _, stride in dims)]),
        st.integers(0, 63),
        st.booleans(),
    )
)
leaves = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**63), 2**64 - 1), finite, st.just("tanh"), tensors,
    st.builds(Constant, st.sampled_from(format.CONSTANTS)), st.builds(Complex, finite, finite),
)  # fmt: skip
arguments = leaves | st.lists(leaves, max_size=3).map(tuple)
calls = st.builds(
    RecordedCall,
    st.sampled_from(["aten::mm", "aten::__and__.Tensor"]),
    st.lists(arguments, max_size=3).map(tuple),
    st.dictionaries(st.sampled_from(["out", "alpha"]), arguments),
)


def refusal(**changes):
    with pytest.raises(UsageError) as caught:
        recordings.decode(json.dumps(json.loads(CONTENT) | changes).encode(), "m.json")
    return str(caught.value)


def tensor(**changes):
    return {"type": "tensor", "dtype": "int32", "shape": [2, 3]} | changes


@given(st.lists(calls, min_size=1, max_size=3))
def test_what_is_written_is_read_back_with_its_types(calls):
    recording = replace(SAMPLE, calls=tuple(calls))
    content = recordings.encode(recording)
    assert repr(recordings.decode(content, "m.json")) == repr(recording)
    assert sum(line.startswith(b'{"op":') for line in content.splitlines()) == len(calls)


@given(st.integers(0, len(CONTENT)), st.integers(0, 9), st.binary(max_size=3))
def test_damaged_bytes_are_read_or_refused_but_never_crash(start, length, insert):
    with contextlib.suppress(UsageError):
        assert recordings.decode(CONTENT[:start] + insert + CONTENT[start + length :], "m.json").format == 1


@given(
    st.sampled_from([*Tensor.__struct_fields__, *RecordedCall.__struct_fields__, "type"]),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "\ud800", "x" * 99]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "\ud800"]), inner),
        max_leaves=4,
    ),
)
def test_any_value_of_a_field_is_read_or_refused_by_its_call(field, value):
    change = {field: value}
    if field not in RecordedCall.__struct_fields__:
        change = {"args": [tensor(**change)]}
    content = json.dumps(json.loads(CONTENT) | {"calls": [{"op": "aten::mm"} | change]}).encode()
    try:
        assert len(recordings.decode(content, "m.json").calls) == 1
    except UsageError as error:
        message = str(error)
    else:
        return
    assert message.startswith("m.json: call 1")


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ([tensor(dtype="bfloat")], "unknown dtype 'bfloat'; did you mean 'bfloat16'"),
        ([tensor(shape=[-1])], ">= 0"),
        ([tensor(shape=[1] * 17)], "length <= 16"),
        ([tensor(shape=[0, 2**30, 2**30])], "elements"),
        ([tensor(strides=[1])], "1 strides for 2 dimensions"),
        ([tensor(strides=[2**40, 1])], "span more than"),
        ([tensor(offset=64)], "offset"),
        ([tensor(range=[3, 2])], "least and a greatest"),
        ([tensor(range=[0, 2**31])], "least and a greatest int32"),
        ([tensor(dtype="float32", range=[0, 1])], "only indices"),
        ([tensor(same_as=0)], "earlier tensor"),
        ([tensor(), tensor(same_as=-1)], "earlier tensor"),
        ([[tensor()], tensor(shape=[3], same_as=0)], "tensor 1: .* differs"),
        ([tensor(dtype="float32", requires_grad=True)], "with `backward`"),
        ([tensor(data=[1])], "unknown field `data`"),
        ([{"type": "constant", "name": "load"}], "unknown constant 'load'"),
        ([2**64], "64 bits"),
        ([float("nan")], "not finite"),
        (["a\nb"], "printable"),
        ([[0] * 8193], "length <= 8192"),
        ([[[0]]], "got `array`"),
    ],
)
def test_a_bad_argument_is_named_with_its_call(args, problem):
    message = refusal(calls=[{"op": "aten::mm"}, {"op": "aten::add.Tensor", "args": args}])
    assert re.match(rf"m.json: call 2 \(aten::add.Tensor\): .*{problem}", message)


@pytest.mark.parametrize("op", ["mm", "mine::mm", "aten::mm.a.b", "aten::mm\n", "aten::mm()"])
def test_only_aten_overloads_are_read(op):
    assert "aten::NAME" in refusal(calls=[{"op": op}])


@pytest.mark.parametrize("name", ["", "a/b", "a:b", "a*", "a,b", "{a}", "a b", "a\n", "..", "-a", "x" * 65])
def test_a_name_must_be_safe_in_ids(name):
    assert "name" in refusal(name=name)


def test_the_head_is_checked():
    assert "format 2, and this release reads format 1; upgrade" in refusal(format=2, calls={"new": 1})
    assert "length >= 1" in refusal(calls=[])
    assert "length <= 20000" in refusal(calls=[{"op": "aten::mm"}] * 20_001)
    assert "printable" in refusal(description="\x1b[2J")


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"", "not valid JSON"), (b"[" * 10**5, "not valid JSON"), (b'{"format": 1}', "not a recording"),
     (b'{"calls": 1, "calls": 2}', "twice")],
    ids=["empty", "deep", "other", "repeated"],
)  # fmt: skip
def test_other_files_are_refused(content, problem):
    with pytest.raises(UsageError, match=problem):
        recordings.decode(content, "m.json")


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(format.MOST_BYTES + 1)
    with pytest.raises(UsageError, match="at most 32 MiB"):
        recordings.load(file.name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_as_an_editor_saves_it(encoding):
    text = json.dumps(json.loads(CONTENT), indent=2, ensure_ascii=False, sort_keys=True)
    assert recordings.decode(text.replace("\n", "\r\n").encode(encoding), "m.json") == SAMPLE


def test_a_failed_write_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("{")
        raise OSError(28, "No space left on device")

    recordings.write(SAMPLE, path := tmp_path / "m.json")
    with pytest.raises(UsageError, match="part of ids"):
        recordings.write(replace(SAMPLE, name="a/b"), path)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(UsageError, match="No space left"):
        recordings.write(replace(SAMPLE, name="other"), path)
    assert list(tmp_path.iterdir()) == [path]
    assert recordings.load(str(path)) == SAMPLE


def test_an_unknown_name_suggests_shipped_ones():
    with pytest.raises(UsageError, match=r"did you mean 'resnet-50\.infer'"):
        recordings.load("resnet50.infer")
    with pytest.raises(UsageError, match=r"the shipped models are .*llama-tiny\.infer"):
        recordings.load("x")


def test_the_format_has_our_dtypes():
    assert tuple(map(dtypes.name_of, dtypes.ALL)) == format.DTYPES


def test_shipped_models_are_documented_and_call_overloads_by_their_schemas():
    manual = (DOCS / "recording.md").read_text()
    assert len({name.rpartition(".")[0] for name in recordings.shipped_names()}) >= 12
    for name in recordings.shipped_names():
        recording = recordings.load(name)
        assert recording.name == name
        assert f"| `{name}` | {recording.description} | {len(recording.calls)} |" in manual
        for call in recording.calls:
            packet, _, overload = call.op.removeprefix("aten::").partition(".")
            declared = getattr(getattr(torch.ops.aten, packet), overload or "default")._schema.arguments
            assert set(call.kwargs) <= {argument.name for argument in declared[len(call.args) :]}
            assert not re.search("cudnn|mkldnn|flash|bernoulli", call.op)
