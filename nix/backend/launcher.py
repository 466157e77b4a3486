"""Starts Torchstone on one Python, unaffected by the caller's Python and pytest settings."""

import os
import sys


def launch(
    python: str,
    path: list[str],
    programs: list[str],
    start: list[str] | None,
    variables: dict[str, str],
    cuda: bool,
) -> None:
    """With `start`, this is a tester: `[LOGDIR] [OPTION]...` is added to that command and its options."""
    arguments = sys.argv[1:]
    if start is not None:
        if arguments and not arguments[0].startswith("-"):
            arguments.insert(0, "--out")
        arguments = [*start, *arguments]

    environment = {name: os.environ[name] for name in os.environ if not name.startswith(("PYTHON", "PYTEST"))}
    environment.update(
        variables,
        LC_ALL="C",  # any other locale would be read from the host
        PATH=os.pathsep.join(programs),
        PYTHONDONTWRITEBYTECODE="1",  # root can write to the store
        PYTHONNOUSERSITE="1",
        PYTHONPATH=os.pathsep.join(path),
        PYTHONSAFEPATH="1",
        PYTHONUTF8="1",
    )
    if cuda:
        import driver

        driver.expose(environment, variables.get("LD_LIBRARY_PATH"))
    os.execve(python, [python, "-m", "torchstone", *arguments], environment)
