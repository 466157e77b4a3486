"""Whatever a release offered is still there. `checks/interface.py` makes the records."""

import json
import re

import interface
import pytest

from torchstone.reports import verdict

RELEASES = sorted(path for path in interface.STORED.iterdir() if path.is_dir())
#: Their cases take milliseconds each.
QUICK_SUITES = ("ops", "gradients", "random")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@each_release
@pytest.mark.parametrize(
    "suites", [pytest.param(QUICK_SUITES, id="quick"), pytest.param("", id="all", marks=pytest.mark.release)]
)
def test_nothing_is_gone(release, suites):
    released = {
        line
        for line in interface.load(release)
        if not line.startswith("subcase ") or line.removeprefix("subcase ").startswith(suites)
    }
    cases = {found[1] for line in released if (found := re.match("subcase ([^:]+)", line))}
    assert cases
    broken = interface.broken(released, interface.interface_of(interface.ROOT, sorted(cases)))
    if other_torch := [line for line in broken if line.startswith("gone: torch ")]:
        pytest.fail(f"{other_torch[0]}; record it again with `python checks/interface.py {release.name}`")
    if broken:
        pytest.fail("\n".join([f"{len(broken):,} promises of {release.name} are broken:", *broken[:40]]))


@pytest.mark.parametrize(
    ("current", "broken"),
    [
        ({"f exists", "f takes x=", "f takes y=", "g exists", "g requires z"}, []),
        ({"f exists", "f takes y="}, ["gone: f takes x="]),
        ({"f exists", "f takes x=", "f requires x", "f requires y"}, ["new: f requires y"]),
    ],
    ids=["more is offered and less required", "renamed", "more is required"],
)
def test_what_counts_as_broken(current, broken):
    assert interface.broken({"f exists", "f takes x=", "f requires x"}, current) == broken


@each_release
def test_released_results_verify_but_for_their_digest(torchstone, monkeypatch, release):
    line = f"verify {release}/results.json --partial --profile {release}/profile.toml"
    digest = json.loads((release / "results.json").read_text())["contract"]["digest"]
    if digest != verdict.contract_digest():
        assert "Rejected: another contract" in torchstone(line).stdout
    monkeypatch.setattr(verdict, "contract_digest", lambda: digest)
    run = torchstone(line)
    assert (run.status, "Verified: all" in run.stdout) == (1, True), run.stdout + run.stderr
