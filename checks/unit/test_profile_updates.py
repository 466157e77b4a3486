"""Widening the text of a profile, as people write and save them."""

import json
import re
import tomllib
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchstone.core.vocabulary import Capability
from torchstone.profile import reader
from torchstone.profile.editing import Editor
from torchstone.profile.updating import Evidence, widened
from torchstone.reports.changes import shrunken_claims

OPERATORS, DTYPES = ["cos", "cosh", "sin", "sinh", "tan"], ["float16", "float32", "int64"]
PAIRS = list(product(OPERATORS, DTYPES))


def seen(running, dtypes=(), capabilities=(), probed=PAIRS):
    probed, running = frozenset(probed), frozenset(running)
    return Evidence(probed, running, probed - running, frozenset(dtypes), frozenset(capabilities))


BEFORE = """\
# Ours.
dtypes = ['fp32', "half"]   # no integers yet
operators = [
  "torch.cos",  # first
  "sin"  # no comma
  # the end
]
capabilities = { out = false, views = false }

[[exclusions]]  # from init
operators = ["cos"]
dtypes = ["float16"]  # soon
reason = "not implemented in these dtypes"

[[waivers]]
ids = ["ops/cos/float32/typical:*"]
symptoms = ["value"]
reason = '''
[[exclusions]] # no "table"
'''

[[exclusions]]
operators = ["sin"]
dtypes = ["float16"]
reason = "Not implemented, since the hardware lacks it."\
"""
AFTER = """\
# Ours.
dtypes = ['fp32', "half", "int64"]   # no integers yet
operators = [
  "torch.cos",  # first
  "sin",  # no comma
  # the end
  "tan",
]
capabilities = { out = true, views = false }

# from init
# soon

[[waivers]]
ids = ["ops/cos/float32/typical:*"]
symptoms = ["value"]
reason = '''
[[exclusions]] # no "table"
'''

[[exclusions]]
operators = ["sin"]
dtypes = ["float16"]
reason = "Not implemented, since the hardware lacks it."

[[exclusions]]
operators = ["tan"]
dtypes = ["int64", "float16"]
reason = "not implemented in these dtypes"
"""


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_only_the_claims_change(mark, newline):
    evidence = seen([*product(["cos", "sin"], DTYPES), ("tan", "float32")], DTYPES, [Capability.OUT])
    update = widened(mark + BEFORE.replace("\n", newline), evidence)
    assert update.text == mark + AFTER.replace("\n", newline)
    assert (update.operators, update.dtypes, update.capabilities) == (["tan"], ["int64"], ["out"])
    assert (update.freed, update.gaps) == ([("cos", "float16")], [("tan", "float16"), ("tan", "int64")])


@pytest.mark.parametrize(
    ("text", "without", "more", "expected"),
    [
        ("[1, 2, 3]", [0], [], "[2, 3]"),
        ("[1, 2, 3]", [1, 2], ["4"], "[1, 4]"),
        ("[1, 2,]", [], ["3"], "[1, 2, 3]"),
        ("[]", [], ["1", "2"], "[1, 2]"),
        ("[\n\t1, 2,\n]", [1], ["3", "4"], "[\n\t1,\n\t3, 4,\n]"),
        ("[\n  1, # one\n  2,\n  3, # three\n]", [0, 1], [], "[\n  # one\n  3, # three\n]"),
    ],
)
def test_an_array_keeps_its_style(text, without, more, expected):
    editor = Editor(f"a = {text}")
    editor.change_array(("a",), without=without, more=more)
    assert editor.text() == f"a = {expected}"


def test_a_name_that_means_several_operators_never_narrows_a_claim():
    gelu, backward = ("nn.functional.gelu", "aten.gelu_backward")
    probed = list(product((gelu, backward), DTYPES[:2]))
    text = 'dtypes = ["float16", "float32"]\noperators = ["gelu_backward"]\n'
    table = tomllib.loads(widened(text, seen(probed[1:], probed=probed)).text)
    assert (table["operators"], "exclusions" in table) == (["gelu_backward", gelu], False)
    table = tomllib.loads(widened(text.replace("gelu_backward", "cos"), seen(probed[:2], probed=probed)).text)
    assert [(x["operators"], x["dtypes"]) for x in table["exclusions"]] == [([backward], DTYPES[:2])]


@st.composite
def profiles(draw):
    """Each comment is `#` and a number of its own."""
    numbers = iter(range(1000))

    def note():
        return f" #{next(numbers)} \"', ] }}" if draw(st.booleans()) else ""

    def gap():
        return f"{note()}\n  " if draw(st.integers(0, 2)) == 0 else draw(st.sampled_from(["", " "]))

    def array(items):
        body = ",".join(f"{gap()}{item}{gap() if draw(st.integers(0, 5)) == 0 else ''}" for item in items)
        return f"[{body}{',' * (bool(items) and draw(st.booleans()))}{gap()}]"

    def names(choices):
        chosen = draw(st.lists(st.sampled_from(choices), min_size=1, unique=True))
        return array([draw(st.sampled_from(['"%s"', "'%s'", '"""torch.%s"""'])) % name for name in chosen])

    def exclusion():
        reason = draw(st.sampled_from(["not implemented in these dtypes", "Not implemented.", "Too slow: ]"]))
        pairs = [f"'operators' = {names(OPERATORS)}", f"reason={json.dumps(reason)}"]
        return draw(st.permutations(pairs + [f"dtypes = {names(DTYPES)}"] * draw(st.booleans())))

    lines = [f"dtypes = {names(DTYPES)}"] + [f"operators = {names(OPERATORS)}"] * draw(st.booleans())
    lines += ["capabilities . out = false", "capabilities.views=false"]
    entries = [exclusion() for _ in range(draw(st.integers(0, 3)))]
    if draw(st.booleans()):
        lines += ["exclusions = " + array([f"{{ {', '.join(pairs)} }}" for pairs in entries])]
        entries = []
    for pairs in entries:
        lines += ["[[ exclusions ]]", *pairs, "[[waivers]]", "ids = ['a:b']", "symptoms = ['nan']"]
        lines += ['reason = "\\"]"', "[waivers.extents]", "'a:b' = { elements = 1 }"]
    lines += ["[[exclusions]]", *exclusion()] if entries else []
    text = "\n".join(line + note() for line in lines) + draw(st.sampled_from(["", "\n"]))
    return draw(st.sampled_from(["", "\ufeff"])) + text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


def claims(profile):
    return {
        (op, dtype)
        for op, dtype in product(profile.operators or OPERATORS, profile.dtypes)
        if not any(op in x.operators and dtype in (x.dtypes or DTYPES) for x in profile.exclusions)
    }


@settings(max_examples=150)
@given(profiles(), st.sets(st.sampled_from(PAIRS)))
def test_an_update_claims_just_what_runs_and_keeps_the_rest(text, running):
    evidence = seen(running, {dtype for _, dtype in running}, [Capability.OUT])
    updated = widened(text, evidence).text
    old, new = (reader.parse(x.encode(), "profile") for x in (text, updated))
    own = [x for x in old.exclusions if x.reason.startswith("Too slow")]
    forbidden = {pair for x in own for pair in product(x.operators, x.dtypes or DTYPES)}
    assert claims(new) == claims(old) | (running - forbidden)
    assert list(shrunken_claims(old, new)) == []
    assert [x for x in new.exclusions if x.reason.startswith("Too slow")] == own
    assert (new.waivers, new.capabilities) == (old.waivers, {"out": True, "views": False})
    assert re.findall(r"#[^\r\n]*", updated) == re.findall(r"#[^\r\n]*", text)
    assert set(re.findall(r"\r?\n|\ufeff", updated)) == set(re.findall(r"\r?\n|\ufeff", text))
    assert widened(updated, evidence).text == updated
