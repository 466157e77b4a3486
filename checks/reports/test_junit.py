"""junit.xml keeps to the schema that Jenkins' xUnit plugin enforces, junit-10.xsd."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.reports import junit, loading
from torchstone.reports.assembly import assemble

HOSTILE = "<a b='c'>\"&amp;]]><!-- \x00\x1b[2J\r\n\t\x85\ufffe\uffff\U0001f4a5><testcase"
#: A part of what that schema allows: the attributes an element must have, those it may, and its children.
RULES = {
    "testsuites": ("", "name tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "skipped", "properties testcase"),
    "properties": ("", "", "property"),
    "property": ("name value", "", ""),
    "testcase": ("name", "classname", "skipped failure error"),
    **dict.fromkeys(("skipped", "failure", "error"), ("", "message type", "")),
}
MAY_HOLD_TEXT = ("skipped", "failure", "error")


def report(**ending):
    """Of a case and a control with each outcome, and with hostile text wherever a backend can put some."""
    stored = loading.load(Path(__file__).parents[1] / "unit/stored/results-1.json")
    text, records = HOSTILE, []
    for suite in ("controls", "ops", text):
        for outcome in Outcome:
            record = Record(f"{suite}/{text}/{outcome}", suite, text, None, outcome, None, 1, reason=text)
            record.failures = [Failure(text, Symptom.RAISED, text, text)] if outcome.fails_run else []
            records.append(record)
    facts = stored.environment | {text: text, "torch": f"99.0.0{text}"}
    return junit.render(assemble(stored.contract, facts, [*stored.cases, *records], **ending)).encode()


@pytest.mark.parametrize("ending", [{}, {"not_run": 3, "interrupted": True}], ids=["whole", "interrupted"])
def test_every_element_keeps_the_rules(ending):
    root = ElementTree.fromstring(report(**ending))
    assert (root.tag, {element.tag for element in root.iter()}) == ("testsuites", set(RULES))
    for element in root.iter():
        required, optional, children = (set(words.split()) for words in RULES[element.tag])
        assert required <= set(element.attrib) <= required | optional, element.tag
        assert {child.tag for child in element} <= children, element.tag
        assert element.tag in MAY_HOLD_TEXT or not (element.text or "").strip()
        assert not (element.tail or "").strip()
