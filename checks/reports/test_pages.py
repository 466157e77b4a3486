"""The reports, on hostile text and on 100,000 cases. The HTML page is driven in Chromium."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from torchstone.core.results import Explanation, Failure, Missing, Record, Waived
from torchstone.core.vocabulary import OracleKind, Outcome, Symptom
from torchstone.profile.model import Profile, Waiver
from torchstone.reports import loading
from torchstone.reports.assembly import assemble
from torchstone.reports.causes import causes
from torchstone.reports.directory import write_pages
from torchstone.reports.summary import summarize

HOSTILE = (
    "</script><img src=x onerror=\"document.title='owned'\">]]><!-- ``` [a](b) \x1b[2J\x00\n# Verdict: fine"
)
DTYPES = ["float16", "float32", "int8", "int64", "bool"]


def record(number):
    op, dtype = f"op{number // 100}", DTYPES[number % 5]
    found = Record(f"ops/{op}/{dtype}/axis{number}", "ops", op, dtype, Outcome.PASSED, OracleKind.WIDER, 1)
    found.ulp = (3.9 if number == 777 else 0.5, 4)
    if number % 9973 == 1:
        found.outcome, found.failures = Outcome.FAILED, [Failure("s", Symptom.RAISED, HOSTILE, HOSTILE)]
        found.explanation = Explanation("s", "f(x)", HOSTILE, ("only in place",), None, "repro/one.repro.py")
    return found


@pytest.fixture(scope="module")
def results():
    stored = loading.load(Path(__file__).parents[1] / "unit/stored/results-1.json")
    records = [*stored.controls, *map(record, range(100_000))]
    records[-1] = msgspec.structs.replace(records[-1], outcome=Outcome.UNCLAIMED, reason=HOSTILE, checks=0)
    return assemble(stored.contract, stored.environment | {"device_name": HOSTILE}, records)


@pytest.fixture(scope="module")
def out(results, tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    (directory / "repro").mkdir()
    (directory / "repro/one.repro.py").write_text(f"print('the script')  # {HOSTILE}")
    write_pages(results, causes(results), directory, directory)
    return directory


def test_the_summary_has_no_control_character_and_one_verdict(results):
    lines = summarize(results, causes(results)).splitlines()
    assert all(map(str.isprintable, lines))
    assert [line for line in lines if line.startswith(("Verdict", "#"))] == ["Verdict: not conformant"]


def test_junit_parses_and_counts(out):
    root = ElementTree.parse(out / "junit.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["100006", "11", "0"]
    assert sum(int(suite.get("skipped")) for suite in root) == 1
    assert "</script><img" in root.find(".//failure").get("message")


def test_markdown_keeps_a_backends_text_in_code_blocks(out):
    tokens = MarkdownIt().parse((out / "summary.md").read_text())
    assert {token.type for token in tokens if "<img" in token.content} == {"fence"}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


def test_the_page(out, browser):
    with browser.new_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto((out / "report.html").as_uri())

        expect(page.locator("h1")).to_have_text("not conformant")
        expect(page.locator("#limits")).to_contain_text("op999unclaimedbool1</script><img")
        expect(page.locator("#found")).to_have_text("100,000 of 100,000 cases")
        assert page.locator("*").count() < 10_000
        page.locator("#causes summary", has_text="Script").first.click()
        expect(page.locator("pre.script")).to_contain_text("print('the script')  # </script>")

        page.locator("#by-error").check()
        expect(page.locator("#cases summary").first).to_contain_text("axis7773.9 of 4 ULP")
        page.locator("#map td.failed").first.click()
        expect(page.locator("#found")).to_have_text("20 of 100,000 cases")
        page.locator("#search").fill("ONLY in place")
        expect(page.locator("#found")).to_have_text("11 of 100,000 cases")
        expect(page.locator("#map tbody tr:has(td)")).to_have_count(11)

        assert (page.title(), page.locator("img").count()) == ("Torchstone: not conformant", 0)
        assert (errors, requests) == ([], [page.url])


@pytest.fixture(scope="module")
def young(tmp_path_factory):
    """The reports of a backend with two bugs, two missing kernels, two waivers and two models."""

    def case(op, outcome="passed", *failures, dtype="float32", suite="ops", axis="typical", **rest):
        name = f"{suite}/{op}/{dtype}/{axis}"
        return Record(name, suite, op, dtype, Outcome(outcome), None, 1, failures=list(failures), **rest)

    absent = Failure("s", Symptom.RAISED, "NotImplementedError: no")
    name = f"a|`b{HOSTILE}".replace("/", "")
    records = [
        *map(case, ("H", "T", "__rmod__", "acos", "mm", name)),
        case("cosh", "failed", Failure("s", Symptom.STRIDES, "strides")),
        case("tan", "failed", Failure("s", Symptom.NAN, "nan")),
        case("add", "failed", absent, missing=[Missing("aten::add.out"), Missing(name)]),
        *(case("asin", "waived", dtype=x, waived=[Waived("s", Symptom.VALUE, 2)]) for x in ("int8", "bool")),
        case("mm", "waived", dtype="float16", waived=[Waived("s", Symptom.VALUE, 1)]),
        *(case(f"op{n}", "unclaimed", reason="not ours") for n in range(20)),
        case("erfc", suite="models", axis=name, cut_down=3),
        case("add", "failed", absent, suite="models", axis="tiny", missing=[Missing("aten::add.out")]),
    ]
    stored = loading.load(Path(__file__).parents[1] / "unit/stored/results-1.json")
    waivers = tuple(Waiver(("ops/*:s",), (Symptom.VALUE,), x) for x in ("unused", "rounds", "wraps"))
    contract = msgspec.structs.replace(stored.contract, profile=msgspec.to_builtins(Profile(waivers=waivers)))
    found, directory = assemble(contract, {}, [*stored.controls, *records]), tmp_path_factory.mktemp("young")
    write_pages(found, causes(found), directory, directory)
    return directory


@pytest.mark.parametrize("name", ["summary.md", "supported.md"])
def test_names_stay_code_in_markdown_tables(young, name):
    tokens = MarkdownIt().enable("table").parse((young / name).read_text())
    spans = [child for token in tokens for child in token.children or () if "<img" in child.content]
    assert {span.type for span in spans} == {"code_inline"}
    assert all(span.content.startswith(r"a\x7c\x60b") and span.content.endswith("fine") for span in spans)


def test_the_page_opens_on_what_is_wrong_and_what_models_call(young, browser):
    def rows(selector):
        return [row.locator("td").all_text_contents() for row in page.locator(f"{selector} tbody tr").all()]

    with browser.new_page() as page:
        page.goto((young / "report.html").as_uri())
        expect(page.locator("h1")).to_have_text("not conformant: 2 cases wrong, 2 missing a kernel")
        assert page.locator("#causes strong").all_text_contents() == ["tan is wrong", "cosh is wrong"]
        names = page.locator("#map tbody th").all_text_contents()
        assert names[:8] == [
            "Wrong: 2",
            "tan",
            "cosh",
            "Called by models: 3",
            "add",
            "erfc",
            "mm",
            "Others: 26",
        ]
        assert names[-3:] == ["__rmod__", "H", "T"]
        assert (rows("#missing")[0], page.locator("#map td.missing").count()) == (["aten::add.out", "2"], 1)
        assert [row[1:] for row in rows("#models")] == [
            ["missing kernels", "1 missing", "0"],
            ["passes", "1 passed", "3"],
        ]
        assert rows("#limits") == [
            ["20 operators", "unclaimed", "float32", "20", "not ours"],
            ["mm", "waiver", "float16", "1", "rounds"],
            ["asin", "waiver", "int8, bool", "2", "wraps"],
        ]
        page.locator("#limit-search").fill("op17")
        expect(page.locator("#limits tbody tr")).to_have_count(1)
        page.locator("#limits button").click()
        expect(page.locator("#found")).to_have_text("20 of 34 cases")
        assert page.locator("img").count() == 0
