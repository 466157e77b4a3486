"""`tests.<backend>.metadata` needs no download, passes on each version of Nix, and can fail."""

import pytest

from commands import OFFLINE, private_store, remove_store, run
from flakes import SOURCE, build_fails, evaluate

BACKENDS = ["cpu", "cpu_2_14", "cuda", "sim", "vulkan"]


def test_every_backend_passes_with_nothing_downloaded(nix_path, tmp_path):
    assert evaluate("builtins.attrNames tests") == BACKENDS
    env = private_store(tmp_path / "store") | {"PATH": nix_path, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    try:
        checks = [f"{SOURCE}#tests.{name}.metadata" for name in BACKENDS]
        run(*OFFLINE, "nix", "build", "--no-link", *checks, env=env)
        store = tmp_path / "store/nix/store"
        assert len(list(store.glob("*-metadata"))) == len(BACKENDS)
        assert list(store.glob("*-torchstone-packages-????????????")) == []
    finally:
        remove_store(tmp_path / "store")


def test_cuda_alone_needs_a_feature_and_the_unfree_are_marked():
    describe = "name: tester: [ tester.meta.unfree (tests.${name}.requiredSystemFeatures or [ ]) ]"
    assert evaluate(f"builtins.mapAttrs ({describe}) testers") == {
        "cpu": [False, []],
        "cpu_2_14": [True, []],
        "cuda": [True, ["cuda"]],
        "sim": [False, []],
        "vulkan": [False, []],
    }


def test_only_cuda_has_the_suite_nvidia(copy):
    (copy / "suites/nvidia").mkdir(exist_ok=True)
    apply = "builtins.mapAttrs (_: test: test ? nvidia)"
    has = run("nix", "eval", "--json", f"path:{copy}#tests", "--apply", apply).stdout
    assert has.strip() == '{"cpu":false,"cpu_2_14":false,"cuda":true,"sim":false,"vulkan":false}'


@pytest.mark.parametrize(
    ("backend", "file", "old", "new", "broken"),
    [
        ("cuda", "backend/judge.nix", "label derivationArgs;", "label;", "requires the features"),
        ("cuda", "backend/judge.nix", "label shards", "label shards derivationArgs", "require none"),
        ("cuda", "run-python.nix", "allowSubstitutes = false", "allowSubstitutes = true", "substituted"),
        ("cuda", "backend/default.nix", "judge tester", "judge (executable program [ ])", "runs the tester"),
        ("cuda", "backend/default.nix", '-${suiteName}"', '"', "meta.mainProgram"),
        ("cuda", "backend/default.nix", "(given // changes)", "(changes // given)", "`python` reaches"),
        ("cuda", "backend/default.nix", '++ option "--profile" settings.profile', "", "`profile` reaches"),
        ("cuda", "backend/settings.nix", "[ unpackedWheels ]", "[ ]", "`wheels` reaches"),
        ("cuda", "runtimes/cuda/runtime.toml", "unfree = true", "unfree = false", "marked unfree"),
        ("cpu", "outputs.nix", "shell.nix runtimes.cpu", "shell.nix runtimes.cuda", "nothing unfree"),
    ],
)
def test_a_broken_contract_is_named(copy, backend, file, old, new, broken):
    path = copy / "nix" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert broken in build_fails(f"path:{copy}#tests.{backend}.metadata").partition("is not true that")[2]
