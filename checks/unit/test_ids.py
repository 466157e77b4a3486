import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.core import ids
from torchstone.core.errors import UsageError


@given(st.text("ab/*", max_size=7), st.text("ab/", max_size=7))
def test_globs_agree_with_regular_expressions(glob, text):
    assert ids.glob_matches(glob, text) == bool(re.fullmatch(glob.replace("*", ".*"), text))


@given(st.text())
def test_any_label_is_a_pattern_for_itself_alone(text):
    label = ids.label(text).strip() or "x"
    assert ids.parse(f"ops/a/b/c:{label}") == [ids.Pattern("ops/a/b/c", label)]
    assert "*" not in label


@given(st.text("a{},:*", max_size=12))
def test_any_text_parses_or_is_refused(text):
    try:
        patterns = ids.parse(text)
    except UsageError:
        return
    assert all(pattern.case and "{" not in str(pattern) for pattern in patterns)


def test_alternatives_multiply():
    assert ids.expand("a{1,2}b{,x}") == ["a1b", "a1bx", "a2b", "a2bx"]
    with pytest.raises(UsageError, match="10,000"):
        ids.expand("{a,b}" * 40)
