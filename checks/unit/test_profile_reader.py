import codecs
import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.core.errors import UsageError
from torchstone.profile import reader
from torchstone.profile.model import parse_size

CLEAN = """\
format = 1
dtypes = ["float16", "int64"]
operators = ["add", "div.floor_rounding"]
memory_limit = "2 GiB"

[capabilities]
out = false

[[waivers]]
ids = ["ops/add/float16/values:nan&nan"]
symptoms = ["finite"]
reason = "Déjà vu"

[[waivers]]
ids = ["ops/add/int64/values:max&max"]
symptoms = ["value"]
reason = "It saturates"
"""


def parse(text):
    return reader.parse(text if isinstance(text, bytes) else text.encode(), "p.toml")


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n").strip(),
        CLEAN.replace('"float16", "int64"', '"torch.Long", "FP16", "half"'),
        *(CLEAN.replace('"add"', f'"{name}"') for name in ("add.Tensor", "aten::add", "torch.add", "ADD")),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert parse(saved) == parse(CLEAN)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("dtypes", "dtpyes", "p.toml:2: unknown key 'dtpyes'; did you mean 'dtypes'"),
        ('"int64"]', '"int46"]', "p.toml:2: unknown dtype 'int46'; did you mean"),
        ('"add"', '"addd"', "p.toml:3: unknown operator 'addd'; did you mean 'add'"),
        ("2 GiB", "lots", "p.toml:4: 'lots' is not a size"),
        ("out =", "outs =", "p.toml:7: unknown capability 'outs'; did you mean 'out'"),
        ("= false", '= "no"', "p.toml:6: Expected `bool`"),
        ('"value"', '"stale-waiver"', "p.toml:16: unknown symptom"),
        ("It saturates", " ", "p.toml:17: a waiver's reason cannot be empty"),
        ('reason = "It saturates"', "", "p.toml:14: Object missing required field `reason`"),
        (":max&max", "", "p.toml:15: a waiver names subcases"),
        ("format = 1", "format = 2", "p.toml:1: this release reads profiles of format 1"),
        ("format = 1", 'imports = ["a b"]', "p.toml:1: 'a b' is neither `module` nor"),
        ("format = 1", 'exclusions = [{reason = "all"}]', "p.toml:1: an exclusion needs a suite"),
        (
            "format = 1",
            'tolerances = [{operators = ["epx"], factor = 2, reason = "x"}]',
            "p.toml:1: unknown op",
        ),
        ("out = false", "out = ", "p.toml:7: not valid TOML"),
    ],
)
def test_an_error_names_its_line_and_cause(right, wrong, message):
    with pytest.raises(UsageError) as error:
        parse(CLEAN.replace(right, wrong))
    assert str(error.value).startswith(message)


def test_a_profile_in_a_pipe_can_be_loaded_twice():
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    assert (
        reader.load(f"/dev/fd/{reading}", "cpu") == reader.load(f"/dev/fd/{reading}", "cpu") == parse(CLEAN)
    )


def test_other_encodings_and_huge_files_are_refused(tmp_path):
    with pytest.raises(UsageError, match=r"p\.toml:12: the file is not UTF-8"):
        parse(CLEAN.encode("cp1252"))
    (tmp_path / "huge").write_bytes(b"#" * (reader.MOST_BYTES + 1))
    with pytest.raises(UsageError, match="at most 4 MiB"):
        reader.load(str(tmp_path / "huge"), "cpu")


@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text('[]{}=",.\n0a-', max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(start, length, insert):
    with contextlib.suppress(UsageError):
        assert parse(CLEAN[:start] + insert + CLEAN[start + length :]).format == 1


@given(st.integers(1, 10**6), st.sampled_from([("", 1), (" kB", 1000), ("MiB", 2**20), ("\xa0gib", 2**30)]))
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]
