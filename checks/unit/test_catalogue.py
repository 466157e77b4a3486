"""The catalogue, the registries and the docs agree with each other."""

import re
import runpy
from pathlib import Path

import msgspec
import pytest

from torchstone.catalogue.family import EXTRA_CALLS, FAMILIES
from torchstone.catalogue.limitations import LIMITATIONS
from torchstone.catalogue.oracles import ORACLES
from torchstone.catalogue.traits import TRAITS
from torchstone.core.results import Failure
from torchstone.core.vocabulary import Capability, Level, Symptom
from torchstone.device.environment import host_facts
from torchstone.operators.families import catalogue, load_oracles
from torchstone.operators.names import resolve
from torchstone.operators.references import oracle_of
from torchstone.profile import reader
from torchstone.profile.waivers import Waivers
from torchstone.runner import plan

ROOT = Path(__file__).parents[2]
PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


def test_every_registered_name_is_an_operator():
    load_oracles()
    known = {name for op in catalogue().values() for name in (op.name, op.full_name)}
    judged = {name.removesuffix(".invariants") for name in ORACLES}
    assert {name for name, _ in EXTRA_CALLS} | {*FAMILIES, *TRAITS, *LIMITATIONS} | judged <= known


def test_smoke_touches_every_operator_that_has_no_reason_to_be_absent():
    cases = plan.all_cases("cpu")
    present = {op for op in catalogue().values() if not op.exclusion_reason("cpu")}
    assert {case.op for case in cases if case.op and case.level is Level.SMOKE} == present
    assert len({case.id for case in cases}) == len(cases)
    assert [op for op in present if not oracle_of(op)] == []


def test_every_operator_resolves_to_itself():
    assert [name for name, op in catalogue().items() if op not in resolve(name)] == []
    assert [op.full_name for op in resolve("div.floor_rounding") if not op.aten] == ["div.floor_rounding"]
    assert len([op for op in resolve("aten::div") if not op.aten]) == 3


def test_each_shipped_waiver_matches_a_case():
    profile = msgspec.structs.replace(reader.shipped("cpu"), environments={})
    waivers = Waivers(profile, host_facts())
    assert waivers.strict
    waivers.require_matches({case.id for case in plan.all_cases("cpu")})


@pytest.mark.parametrize(("amx", "waived"), [("no", False), ("yes", True), ("no | yes", True)])
def test_the_runtime_waives_a_defect_of_amx_only_where_a_shard_had_it(amx, waived):
    profile = reader.shipped("cpu")
    waivers = Waivers(profile, {**host_facts(), **profile.environments["nix"], "cpu_amx": amx})
    failure = Failure("bias", Symptom.RAISED, "")
    assert waivers.strict
    assert waivers.expects("ops/torch._scaled_mm/float8_e5m2/typical", failure) == waived


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_page_of_defects_is_current(device):
    script = runpy.run_path(ROOT / "checks" / "defects_page.py")
    assert script["PAGES"][device].read_text(encoding="utf-8") == script["page"](device)


def test_the_docs_name_every_axis_capability_and_symptom():
    pages = [path for glob in ("suites.md", "suites/*.md", "cuda.md") for path in (ROOT / "docs").glob(glob)]
    suites, profiles = "".join(map(Path.read_text, pages)), (ROOT / "docs" / "profiles.md").read_text()
    assert [key for key in plan.tests() if key[0] != "controls" and f"`{key[1]}`" not in suites] == []
    assert [word for word in (*Capability, *Symptom) if f"`{word}`" not in profiles] == []


def test_the_profiles_in_the_docs_are_valid():
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("profiles.md", "upstream.md"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.S)
    assert sum(len(reader.parse(text.encode(), "example").waivers) for text in examples) == 2


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.toml")), ids=lambda path: path.name)
def test_the_profiles_of_the_field_trials_are_valid(path):
    profile = reader.load(str(path), "cpu")
    assert profile.device == ("cpu" if profile.compiler_only else path.stem)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"(?<!\\)\[[^\[\]]+\]\((?!https?:)([^)#]+)", re.sub(r"`[^`\n]*`", "x", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
