"""Every flake output, `lib` name and `override` setting that has been released still exists."""

from commands import ROOT
from flakes import SOURCE, evaluate

#: What interface.nix gives for the flake at a134709. Never edit it.
RELEASED = (ROOT / "checks/nix/interface-a134709.txt").read_text().splitlines()


def missing_from(flake: str) -> set[str]:
    names = evaluate(f'import {ROOT}/checks/nix/interface.nix (builtins.getFlake "{flake}")')
    return set(RELEASED) - set(names)


def test_every_released_name_exists():
    assert missing_from(SOURCE) == set()


def test_a_renamed_output_or_setting_is_noticed(copy):
    for file, old in (
        ("checks/nix/flake-checks.nix", "sim-slice"),
        ("nix/backend/settings.nix", "upstreamArgs"),
    ):
        (copy / file).write_text((copy / file).read_text().replace(old, "renamed"))
    assert missing_from(f"path:{copy}") == {"checks.x86_64-linux.sim-slice", "override { upstreamArgs }"}
