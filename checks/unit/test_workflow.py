"""The shell steps of the template's workflow, as written. Nix is replaced by a script with stored results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from stored_runs import MISSING, WRONG, record, results, save

from torchstone.core.vocabulary import Level
from torchstone.profile.model import Profile

ROOT = Path(__file__).parents[2]
WORKFLOW = yaml.safe_load((ROOT / "templates/backend/.github/workflows/torchstone.yml").read_text())
STEPS = WORKFLOW["jobs"]["torchstone"]["steps"]
#: A commit's tester gives the results and the exit status that the commit holds.
NIX = f"""#!/bin/bash
if [[ $* == *"--inputs-from . torchstone -- "* ]]; then exec {sys.executable} -m torchstone "${{@:7}}"; fi
source=${{3%#testers.mybackend}}
source=${{source#path:}}
[[ $6 == --time-limit && -f $source/status ]] || exit 1
echo "$source" >>"$RUNNER_TEMP/ran"
install -D --target-directory "$5" "$source"/{{results.json,summary.md,supported.md}}
exit "$(<"$source/status")"
"""
A, B, C = (f"ops/{op}/float32/typical" for op in ("abs", "neg", "sin"))
YOUNG = [record(A), record(B, MISSING), record(C, WRONG)]


class Project:
    def __init__(self, directory):
        self.directory, self.clone, self.cache = directory, directory / "clone", {}
        self.clone.mkdir()
        (directory / "nix").write_text(NIX)
        (directory / "nix").chmod(0o755)
        self.git("init")
        self.commit(None)

    def git(self, *words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words]
        return subprocess.run(
            command, cwd=self.clone, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, run, status=None):
        (self.clone / "status").unlink(missing_ok=True)
        (self.clone / "README").write_text("")
        if run:
            save(self.clone, run)
            (self.clone / "status").write_text(str(status or int(run.verdict.status)))
            for name in ("summary", "supported"):
                (self.clone / f"{name}.md").write_text(f"## The {name} page\n")
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "change")

    def job(self, event):
        """Whether it passed. Its summary, and the flakes that it ran, are left in attributes."""
        temp, passed = self.directory / "temp", True
        shutil.rmtree(temp, ignore_errors=True)
        temp.mkdir()
        known = {"runner.temp": str(temp), "github.sha": self.git("rev-parse", "HEAD")}
        known |= {f"env.{key}": value for key, value in WORKFLOW["env"].items()}
        for step in STEPS:
            holds = {None: passed, f"github.event_name == '{event}'": passed, "${{ !cancelled() }}": True}
            if holds.get(step.get("if")):
                passed &= self._step(step, known, temp)
        self.summary = (temp / "summary").read_text()
        self.ran = (temp / "ran").read_text().split() if (temp / "ran").exists() else []
        return passed

    def _step(self, step, known, temp):
        def filled(table):
            for name, value in known.items():
                table = {key: str(text).replace(f"${{{{ {name} }}}}", value) for key, text in table.items()}
            return table

        given = filled(step.get("with", {}))
        if step.get("uses", "").startswith("actions/cache/save"):
            self.cache[given["key"], given["path"]] = Path(given["path"]).read_bytes()
        elif content := self.cache.get((given.get("key"), given.get("path"))):
            Path(given["path"]).parent.mkdir(exist_ok=True)
            Path(given["path"]).write_bytes(content)
        if "run" not in step:
            return True
        (temp / "output").write_text("")
        env = os.environ | WORKFLOW["env"] | filled(step.get("env", {}))
        env |= {
            "RUNNER_TEMP": temp,
            "GITHUB_OUTPUT": temp / "output",
            "GITHUB_STEP_SUMMARY": temp / "summary",
        }
        env |= {"PATH": f"{self.directory}:{os.environ['PATH']}", "PYTHONPATH": ROOT / "python"}
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=self.clone, env=env)
        for name, _, value in (line.partition("=") for line in (temp / "output").read_text().splitlines()):
            known[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode == 0


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_known_failures_pass_against_the_results_that_main_kept(project):
    project.commit(results(YOUNG))
    assert project.job("push")
    project.commit(results(YOUNG[:2], not_run=1))
    assert (project.job("pull_request"), project.ran) == (True, ["."])
    for text in ("    Compared 2 cases, and left out 1", "\n## The summary page", "\n## The supported page"):
        assert text in project.summary


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (results([record(A, WRONG), *YOUNG[1:]]), "    Regression, 1 case: newly wrong"),
        (results(YOUNG[:1], profile=Profile(operators=("abs",))), "Shrunk: operators no longer claimed"),
        (results(YOUNG[:1], ops=("abs",)), "selects less than main's, by its ops"),
        (results(YOUNG, level=Level.SMOKE, shard=(1, 2)), "by its shard, level"),
        (results([record("ops/cos/float32/typical")]), "share no case"),
    ],
    ids=["a regression", "a smaller profile", "a selection", "a shard of smoke", "nothing shared"],
)
def test_what_is_worse_fails_even_if_main_has_to_be_run_first(project, run, words):
    project.commit(results(YOUNG))
    project.commit(run)
    assert (project.job("pull_request"), len(project.ran)) == (False, 2)
    assert words in project.summary


@pytest.mark.parametrize(
    ("ops", "passes"), [(("neg", "abs", "sin"), True), ((), True), (("abs", "sin"), False)]
)
def test_a_selection_may_only_grow(project, ops, passes):
    project.commit(results(YOUNG[:2], ops=("abs", "neg")))
    project.commit(results(YOUNG, ops=ops))
    assert project.job("pull_request") == passes


@pytest.mark.parametrize("main", [None, 3], ids=["main does not build", "main verifies nothing"])
@pytest.mark.parametrize(("cases", "passes"), [(YOUNG[:1], True), (YOUNG, False)])
def test_without_results_of_main_all_has_to_pass(project, main, cases, passes):
    project.commit(main and results(YOUNG), main)
    project.commit(results(cases))
    assert project.job("pull_request") == passes
    assert "Main has no results" in project.summary


@pytest.mark.parametrize("event", ["push", "pull_request"])
@pytest.mark.parametrize("status", [None, 3, 130])
def test_a_run_without_a_verdict_fails_and_is_not_kept(project, event, status):
    project.commit(results(YOUNG))
    project.commit(status and results(YOUNG), status)
    assert (project.job(event), project.cache) == (False, {})


def test_it_can_only_read_and_puts_no_expression_into_a_script():
    assert WORKFLOW["permissions"] == {"contents": "read"}
    assert set(WORKFLOW[True]) == {"pull_request", "push"}  # YAML reads `on` as true
    assert not [step for step in STEPS if "${{" in step.get("run", "")]
    assert f'name = "{WORKFLOW["env"]["BACKEND"]}";' in (ROOT / "templates/backend/flake.nix").read_text()
