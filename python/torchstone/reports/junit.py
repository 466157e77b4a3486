"""JUnit XML. What is no pass and no failure is `skipped` there, since the format has no other word."""

from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, tostring

from torchstone.core.errors import printable
from torchstone.core.results import Record, Results, Verdict
from torchstone.core.vocabulary import Outcome
from torchstone.reports import severity, wording
from torchstone.reports.model_verdicts import model_verdicts
from torchstone.reports.severity import Fault

SIGN = '<?xml version="1.0" encoding="UTF-8"?>\n<!-- Torchstone -->\n'

_TAGS = {Outcome.PASSED: None, Outcome.FAILED: "failure", Outcome.CRASHED: "error", Outcome.TIMEOUT: "error"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _add_case(suite: Element, record: Record, fault: Fault | None, cautions: list[str]) -> None:
    group, _, name = record.id.rpartition("/")
    case = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
    # A control has to pass, so one that verified nothing is an error.
    if tag := _TAGS.get(record.outcome, "error" if record.is_control else "skipped"):
        if fault is Fault.REFUSED:
            message = f"refused: {wording.message(record)}"
        elif fault is Fault.MISSING:
            message = wording.gist(record)
        else:
            message = ": ".join(filter(None, (record.outcome, wording.message(record))))
        lines = [*wording.failure(record), *(cautions if record.outcome.fails_run else ())]
        attributes = {"message": printable(message)} | ({"type": fault.value} if fault else {})
        SubElement(case, tag, attributes).text = "\n".join(map(printable, lines))


def _add_verdict(root: Element, results: Results) -> None:
    """Without this, a run that was interrupted or that verified nothing would look green."""
    suite = SubElement(root, "testsuite", name="verdict")
    properties = SubElement(suite, "properties")
    facts = {"verdict": results.verdict, "digest": results.contract.digest, **results.environment}
    facts |= wording.loaded(results)
    if share := wording.claimed(results):
        facts["claimed"] = share
    facts |= {f"cases.{kind}": str(number) for kind, number in severity.faults(results).items()}
    repeated = [("kernel", line) for line in wording.kernel(results)]
    repeated += [("model", wording.model(x)) for x in model_verdicts(results)]
    repeated += [("limit", wording.limit(x)) for x in results.limits]
    for name, value in (*facts.items(), *repeated):
        SubElement(properties, "property", name=printable(name), value=printable(value))
    case = SubElement(suite, "testcase", classname="verdict", name="complete")
    is_void = results.verdict in (Verdict.INCOMPLETE, Verdict.UNVERIFIED)
    if results.not_run and results.contract.selection.time_limit:
        SubElement(case, "error" if is_void else "skipped", message=wording.verdict(results))
    elif results.not_run or is_void:
        SubElement(case, "error", message=f"{wording.verdict(results)}; {results.not_run:,} cases not run")


def render(results: Results) -> str:
    root = Element("testsuites", name=printable(wording.heading(results)))
    _add_verdict(root, results)
    suites: defaultdict[str, list[Record]] = defaultdict(list)
    for record in (*results.controls, *results.cases):
        suites[record.suite].append(record)
    cautions = list(wording.newer_torch(results))
    for name, records in suites.items():
        suite = SubElement(root, "testsuite", name=printable(name))
        for record in records:
            _add_case(suite, record, severity.fault(record), cautions)
    for element in (*root, root):
        tags = Counter(each.tag for each in element.iter())
        element.attrib |= {key: str(tags[tag]) for key, tag in ({"tests": "testcase"} | _COUNTS).items()}
    del root.attrib["skipped"]  # Jenkins' schema has it on each suite only
    return SIGN + tostring(root, encoding="unicode").replace("><testcase", ">\n<testcase") + "\n"
