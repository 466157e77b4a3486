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
from torchstone.commands.schema import schema
from torchstone.errors import UsageError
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


def test_a_released_profile_opens_whole():
    path = STORED / "profile-1.toml"
    assert holds(as_json(reader.load(str(path), "cpu", names=False)), tomllib.loads(path.read_text()))


@pytest.mark.parametrize(
    "saved",
    [RESULTS, codecs.BOM_UTF8 + RESULTS.replace(b"\n", b"\r\n"), RESULTS.decode().encode("utf-16")],
    ids=["as written", "BOM and CRLF", "UTF-16"],
)
def test_released_results_open_whole(saved):
    assert holds(as_json(loading.decode(saved, "r.json")), json.loads(RESULTS))


def test_every_reading_command_takes_released_results(tmp_path, capsys):
    path = str(STORED / "results-1.json")
    assert main(["report", path, "--out", str(tmp_path)]) == 1
    assert main(["diff", path, path]) == main(["baseline", path]) == 0
    assert "ops/sinh/bfloat16/every-value:" in capsys.readouterr().out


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


@pytest.mark.parametrize("kind", ["profile", "results"])
def test_the_published_schema_is_current(kind):
    assert (Path(__file__).parents[2] / "docs" / "schemas" / f"{kind}.json").read_text() == schema(kind)
