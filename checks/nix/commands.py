"""Running Nix and the project's scripts from tests."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BOOTSTRAP = ROOT / "nix/bootstrap"
SYSTEM = "x86_64-linux"

# For every private store. Nix kills all processes of a build user before it uses one,
# and stores do not know of each other's, so a test would kill the machine's other builds.
NO_BUILD_USERS = "build-users-group ="

FLAKES = "extra-experimental-features = nix-command flakes"
NO_CACHES = "substituters =\nflake-registry ="
OFFLINE = ["unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]


def run(*command: str | Path, status: int | None = 0, cwd: Path = ROOT, env: dict[str, str] | None = None):
    """Runs with `env` added to the environment, and requires the exit status unless it is None."""
    environment = {**os.environ, **(env or {})}
    result = subprocess.run(
        command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert status in (None, result.returncode), f"exit {result.returncode}\n{result.stdout}{result.stderr}"
    return result


def path_without(directory: Path, *hidden: str) -> str:
    """A PATH with this machine's programs, except those whose names start with one of `hidden`."""
    directory.mkdir()
    for entry in map(Path, os.get_exec_path()):
        for program in entry.iterdir() if entry.is_dir() else ():
            link = directory / program.name
            if not program.name.startswith(hidden) and not link.is_symlink():
                link.symlink_to(program)
    return str(directory)


def write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def commit_all(directory: Path) -> None:
    """Makes it a clean Git tree, which is the only kind whose evaluation Nix caches or locks."""
    author = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "--all"], ["commit", "--message=Test"]):
        run("git", *author, *command, cwd=directory)


def private_store(directory: Path) -> dict[str, str]:
    """The environment in which Nix uses a store under `directory`."""
    settings = f"{os.environ.get('NIX_CONFIG', '')}\n{NO_BUILD_USERS}\n{NO_CACHES}"
    return {"NIX_REMOTE": str(directory), "NIX_CONFIG": settings}


def remove_store(store: Path) -> None:
    """pytest would keep it for three runs, and cannot delete its read-only directories."""
    if store.exists():
        run("chmod", "-R", "u+w", store)
        run("rm", "-rf", store)
