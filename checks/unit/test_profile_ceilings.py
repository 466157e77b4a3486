"""A profile's numbers are checked at their own line, and one of any size is read quickly or refused."""

import json
import tomllib
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.core import globs, ids
from torchstone.core.errors import NoMatchError, UsageError
from torchstone.profile import ceilings, reader, widening
from torchstone.profile.model import Exclusion, Profile
from torchstone.profile.waivers import Waivers
from torchstone.runner import exclusions

TEN = "{0,1,2,3,4,5,6,7,8,9}"


def waiver(*patterns, extra=""):
    return (
        f'[[waivers]]\nids = {json.dumps(patterns or ["a:b"])}\nsymptoms = ["value"]\nreason = "r"\n{extra}\n'
    )


def parse(text):
    return reader.parse(f'format = 1\ndevice = "cpu"\n{text}'.encode(), "p", names=False)


REFUSED = {
    'memory_limit = ""': "p:3: '' is not a size",
    "memory_limit = 1": "p:3: a memory_limit is at least 8,192 bytes",
    'memory_limit = "1"': "p:3: a memory_limit is at least",
    "memory_limit = -1": "p:3: -1 is not a size",
    'memory_limit = "cpu"': "p:3: 'cpu' is not a size",
    "memory_limit = 1.0": "p:3: Expected `int | str | null`",
    'imports = [""]': "p:3: '' is neither",
    "dtypes = []": "p:3: dtypes cannot be empty",
    waiver(extra="magnitudes = [5, 1]"): "p:7: no magnitude is in [5, 1]",
    waiver(extra="magnitudes = [nan, 1]"): "p:7: no magnitude",
    waiver(extra="magnitudes = [-5, -1]"): "p:7: no magnitude",
    waiver(extra="max_excess = nan"): "p:7: max_excess is a multiple",
    waiver(extra="extents = {}"): "p:7: a waiver's extents cannot be empty",
    waiver(extra='[waivers.extents]\n"*" = {error = 1}\n"a:b" = {error = nan}'): "p:9: Expected `float` >= 0",
    waiver(extra='[waivers.extents]\n"a:b" = {element = 1}'): "p:8: unknown key 'element'; did you mean",
    waiver(extra='[waivers.extents]\n"a:{b" = {}'): "p:8: unbalanced",
    'waivers = [\n{ids = ["a:b"], symptoms = ["nan"], reason = "r", magnitudes = [1, 5]},\n'
    '{ids = ["a:b"], symptoms = ["nan"], reason = "r", magnitudes = [5, 1]},\n]': "p:5: no magnitude",
    "a." * 30_000 + "a = 1": "p:3: a key can have at most 8 dotted parts",
    "[" + '"a" . ' * 30_000 + "a]": "p:3: a key can have at most 8",
    "x = {" + "'a'." * 30_000 + "a = 1}": "p:3: a key can have at most 8",
    "memory_limit = 0x" + "f" * 5000: "p:3: a number or a bare key can have at most 1,000",
    waiver("a:" + "b" * 10_000 + TEN * 4): "stands for more than 32 MiB",
    waiver(*(f"a:{n}{'b' * 2000}{TEN * 4}" for n in range(2))): "at most 32 MiB of patterns",
    waiver(*(f"a:{n}{TEN * 4}" for n in range(2000))): "p:4: with their braces expanded",
    waiver(*(f"{n}*{TEN * 4}:b" for n in range(3))): "at most 20,000 `*`",
    '[[exclusions]]\nsuite = "ops"\nreason = "r"\n' * 10_001: "at most 10,000 exclusions",
    f'"{"k" * 100_000}" = 1': "p:3: unknown key",
}


@pytest.mark.parametrize("number", range(len(REFUSED)), ids=REFUSED.values())
def test_a_refusal_is_short_and_names_its_line(number):
    text, words = list(REFUSED.items())[number]
    with pytest.raises(UsageError) as error:
        parse(text)
    assert words in str(error.value)
    assert len(str(error.value)) < 1100


@given(st.lists(st.sampled_from(["a." * 9 + "a", '"', "'", "\\", "#", "\n", " "]), max_size=8).map("".join))
def test_only_the_dots_of_a_key_count(text):
    for form in ('x = "%s"', "x = '%s'", 'x = """%s"""', "x = '''%s'''", "x = 1.5 # %s"):
        document = form % text
        try:
            tomllib.loads(document)
        except ValueError:
            continue
        assert ceilings.overlong_token(document) is None
        assert ceilings.overlong_token(f"{document}\n{'a.' * 7}a = 1") is None
        assert ceilings.overlong_token(f"{document}\n{'a.' * 8}a = 1")[0] == document.count("\n") + 2


@given(st.lists(st.text("ab/*", max_size=6), min_size=20, max_size=60), st.lists(st.text("ab/*", max_size=6)))
def test_a_table_of_globs_finds_what_trying_each_does(keys, texts):
    keys = dict.fromkeys(keys)
    table = globs.GlobTable(keys)
    for text in texts:
        assert sorted(table.keys_for(text)) == sorted(x for x in keys if globs.glob_matches(x, text))
    assert globs.unmatched(keys, texts) == [
        x for x in keys if not any(globs.glob_matches(x, t) for t in texts)
    ]


def test_a_case_is_tried_on_few_of_many_globs(monkeypatch):
    waivers = Waivers(parse("".join(waiver(f"ops/op{n}/*/values:a") for n in range(2000))), {})
    catalogue = [f"ops/op{n}/{dtype}/values" for n in range(2000) for dtype in "abc"]
    tries, matches = [], globs.glob_matches
    monkeypatch.setattr(globs, "glob_matches", lambda *pair: tries.append(pair) or matches(*pair))
    waivers.require_matches(catalogue)
    assert all(len(waivers.apply(case, ["a"], [], whole=True)[0]) == 1 for case in catalogue)
    assert len(tries) <= 2 * len(catalogue)


def test_many_stale_waivers_give_few_failures():
    waivers = Waivers(parse(waiver("*:*") * 500 + waiver(f"*:{TEN * 3}")), {})
    assert len(waivers.apply("a", ["b", "c"], [], whole=True)[0]) == 2 + 100


def test_groups_of_one_alternative_are_plain_text():
    assert ids.expand("{a}{1,2}{}{b}c{,x}{ d }") == ["a1bcd", "a1bcxd", "a2bcd", "a2bcxd"]


CASES = [
    SimpleNamespace(
        id=f"{s}/{o}/{d}/{a}", test=SimpleNamespace(suite=s, axis=a), op_name=o, dtype_name=d, subject=None
    )
    for s, o, d, a in product("st", ["o", "p", None], ["f", "i", None], "ab")
]


def some(*names):
    return st.none() | st.lists(st.sampled_from(names), min_size=1, max_size=2).map(tuple)


ENTRIES = st.builds(
    Exclusion,
    st.text("xyz"),
    st.sampled_from([None, "s", "t"]),
    st.none(),
    some(*"ab"),
    some(*"op"),
    some(*"fi"),
)


def meets(x, case):
    pairs = (x.tests, case.test.axis), (x.operators, case.op_name), (x.dtypes, case.dtype_name)
    return x.suite in (None, case.test.suite) and all(names is None or own in names for names, own in pairs)


@given(st.lists(ENTRIES, max_size=4), ENTRIES)
def test_a_case_has_the_reason_of_the_first_exclusion_that_it_meets(entries, another):
    profile = Profile(exclusions=tuple(entries))
    expected = {case.id: x.text for x in reversed(entries) for case in CASES if meets(x, case)}
    assert exclusions.excluded(profile, CASES) == expected
    assert not list(widening.wider_exclusions(profile, profile))
    if any(meets(another, case) and case.id not in expected for case in CASES):
        assert list(widening.wider_exclusions(profile, Profile(exclusions=(another,)))) == [another]


def test_an_exclusion_of_nothing_is_refused():
    for fields, words in (
        ({"suite": "u"}, "suite"),
        ({"tests": ("c",)}, "test"),
        ({"dtypes": ("g",)}, "no case"),
    ):
        with pytest.raises(NoMatchError, match=words):
            exclusions.excluded(Profile(exclusions=(Exclusion("r", **fields),)), CASES)
