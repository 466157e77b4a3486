"""A pytest plugin that runs a backend's own tests on each target. Load it with `-p torchstone.plugin`."""

import os
import re
from collections.abc import Iterable
from functools import cache

import pytest
import torch

from torchstone.core.errors import UnverifiedError
from torchstone.device import gate

#: The fixture that is parametrized. It is not `device` itself, so that a test can still have its own.
_TARGET = "torchstone_target"
_TARGETS = pytest.StashKey[list[str]]()
_MARKS = (
    "gpu: the test needs an accelerator. Each target but the CPU adds this mark to its tests.",
    "targets(*names): run the test only on those of these targets that were asked for.",
    "xfail_on(*names, reason, raises=None): the test must fail on these targets.",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchstone")
    group.addoption(
        "--backend",
        action="append",
        metavar="DEVICE",
        help="a target for the `device` fixture; repeatable (default: $TORCHSTONE_TARGETS, or cpu)",
    )
    group.addoption(
        "--backend-module",
        action="append",
        metavar="MODULE[:FUNCTION]",
        help="a module that registers a backend; repeatable (default: $TORCHSTONE_BACKEND_MODULES)",
    )


def _setting(config: pytest.Config, option: str, variable: str) -> list[str] | None:
    given = config.getoption(option) or ([os.environ[variable]] if variable in os.environ else None)
    return given and list(dict.fromkeys(re.findall(r"[^;,\s]+", " ".join(given))))


def pytest_configure(config: pytest.Config) -> None:
    for mark in _MARKS:
        config.addinivalue_line("markers", mark)
    targets = _setting(config, "--backend", "TORCHSTONE_TARGETS")
    if targets == []:  # most likely an unset variable in a script that meant a GPU
        raise pytest.UsageError("--backend or TORCHSTONE_TARGETS is given, but names no target")
    config.stash[_TARGETS] = targets or ["cpu"]
    try:
        gate.import_backend(_setting(config, "--backend-module", "TORCHSTONE_BACKEND_MODULES") or ())
        for target in config.stash[_TARGETS]:
            gate.import_backend(gate.bundled_modules(target))
    except UnverifiedError as error:
        raise pytest.UsageError(str(error)) from error


def pytest_report_header(config: pytest.Config) -> str:
    return f"targets: {', '.join(config.stash[_TARGETS])}"


def _is_among(target: str, names: Iterable[str]) -> bool:
    """`cuda` stands for `cuda:1` as well."""
    return any(name in (target, target.partition(":")[0]) for name in names)


def _names(mark: pytest.Mark) -> tuple[str, ...]:
    if not mark.args or not all(isinstance(name, str) for name in mark.args):
        pytest.fail(f'the mark {mark.name} takes names of targets, as in {mark.name}("cuda")', pytrace=False)
    return mark.args


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _TARGET not in metafunc.fixturenames:
        return
    parameters = []
    for target in metafunc.config.stash[_TARGETS]:
        marks = [] if _is_among(target, ["cpu"]) else [pytest.mark.gpu]
        for mark in metafunc.definition.iter_markers("xfail_on"):
            if "reason" not in mark.kwargs or not mark.kwargs.keys() <= {"reason", "raises"}:
                pytest.fail("the mark xfail_on needs reason=, and also takes only raises=", pytrace=False)
            if _is_among(target, _names(mark)):
                marks.append(pytest.mark.xfail(strict=True, **mark.kwargs))
        for mark in metafunc.definition.iter_markers("targets"):
            _names(mark)
        parameters.append(pytest.param(target, marks=marks, id=target))
    metafunc.parametrize(_TARGET, parameters, indirect=True)


def _target_of(item: pytest.Item) -> str | None:
    return item.callspec.params.get(_TARGET) if hasattr(item, "callspec") else None


def _belongs(item: pytest.Item) -> bool:
    if (target := _target_of(item)) is None:
        return True
    if _is_among(target, ["cpu"]) and item.get_closest_marker("gpu"):
        return False
    return all(_is_among(target, mark.args) for mark in item.iter_markers("targets"))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if others := [item for item in items if not _belongs(item)]:
        items[:] = filter(_belongs, items)
        config.hook.pytest_deselected(items=others)


@cache
def _opened(target: str) -> torch.device | str:
    """The device, or why there is none."""
    try:
        return gate.require_device(target, torch.float32, import_option="--backend-module").torch
    except UnverifiedError as error:
        return str(error)


def _require(target: str) -> torch.device:
    if isinstance(opened := _opened(target), str):
        pytest.fail(opened, pytrace=False)
    return opened


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Before pytest reads the marks, so that no `skipif` or `xfail` can hide an absent target."""
    if target := _target_of(item):
        _require(target)
    elif item.get_closest_marker("gpu"):
        for target in item.config.stash[_TARGETS]:
            _require(target)


@pytest.fixture
def torchstone_target(request: pytest.FixtureRequest) -> str:
    """The name of the target, as it was given."""
    if not hasattr(request, "param"):
        pytest.fail("`device` must be an argument of a test function, or of its fixtures", pytrace=False)
    return request.param


@pytest.fixture
def device(request: pytest.FixtureRequest, torchstone_target: str) -> torch.device:
    """Each target in turn, with its index."""
    if hasattr(request, "param"):
        pytest.fail("choose a test's targets with the mark `targets`, and not with indirect=", pytrace=False)
    return _require(torchstone_target)
