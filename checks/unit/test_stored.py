"""What a release stored opens whole, and a file that is not results gets a clear error."""

import codecs
import contextlib
import json
import tomllib
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.cli import main
from torchstone.cli.commands.schema import schema
from torchstone.core.errors import UsageError
from torchstone.profile import reader
from torchstone.reports import loading

STORED = Path(__file__).with_name("stored")
RESULTS = (STORED / "results-1.json").read_bytes()


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def each_stored(pattern):
    paths = sorted(STORED.rglob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(STORED)))


@each_stored("profile*.toml")
def test_a_released_profile_opens_whole(path):
    assert holds(as_json(reader.load(str(path), "cpu", names=False)), tomllib.loads(path.read_text()))


@each_stored("results*.json")
@pytest.mark.parametrize(
    "save",
    [bytes, lambda x: codecs.BOM_UTF8 + x.replace(b"\n", b"\r\n"), lambda x: x.decode().encode("utf-16")],
    ids=["as written", "BOM and CRLF", "UTF-16"],
)
def test_released_results_open_whole(path, save):
    assert holds(as_json(loading.decode(save(path.read_bytes()), "r.json")), json.loads(path.read_bytes()))


@each_stored("results*.json")
def test_every_reading_command_takes_released_results(path, tmp_path, capsys):
    assert main(["report", str(path), "--out", str(tmp_path)]) == 1
    assert main(["diff", str(path), str(path)]) == 0
    capsys.readouterr()
    assert main(["baseline", str(path)]) == 0
    failed = next(
        case["id"] for case in json.loads(path.read_bytes())["cases"] if case["outcome"] == "failed"
    )
    assert f"{failed}:" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (RESULTS[:2000], "r.json is cut short"),
        (b"", "r.json is cut short"),
        (b'{"accuracy": 0.9}', "r.json does not hold Torchstone's results"),
        (b'{"format": 2}', "r.json has format 2, and this release reads format 1"),
        (b"<html>", "r.json is not valid JSON"),
    ],
    ids=["cut", "empty", "foreign", "newer", "not JSON"],
)
def test_what_is_not_results_is_named(content, words):
    with pytest.raises(UsageError, match=words):
        loading.decode(content, "r.json")


@given(st.integers(0, len(RESULTS)), st.integers(0, 40), st.binary(max_size=3))
def test_damaged_results_are_read_or_refused_but_never_crash(start, length, insert):
    with contextlib.suppress(UsageError):
        assert loading.decode(RESULTS[:start] + insert + RESULTS[start + length :], "r.json").format == 1


@pytest.mark.parametrize("kind", ["profile", "results", "recording", "summary"])
def test_the_published_schema_is_current(kind):
    assert (Path(__file__).parents[2] / "docs" / "schemas" / f"{kind}.json").read_text() == schema(kind)
