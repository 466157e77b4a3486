"""A pytest plugin for TorchCTS. It notes the time of the first result, and counts the results compared."""

import json
import os
import sys
import time

import pytest

_found = {"first": None, "compared": 0, "tests": 0}
_depth = [0]


def _counting(function):
    """One comparison may call others, and counts once."""

    def counted(*args, **kwargs):
        _found["compared"] += not _depth[0]
        _depth[0] += 1
        try:
            return function(*args, **kwargs)
        finally:
            _depth[0] -= 1

    return counted


def pytest_collection_finish(session):
    import torch
    from torchcts.core import comparer

    if os.environ["PEER_SAMPLE"] != "first":
        session.items[:] = session.items[:: int(os.environ["PEER_SAMPLE"])]
    names = ("compare_tensors", "compare_nan_propagation", "compare_inf_propagation")
    functions = [
        *(getattr(comparer, name) for name in names),
        torch.testing.assert_close,
        torch.equal,
        torch.allclose,
    ]
    wrapped = {id(function): _counting(function) for function in functions}
    for name, module in list(sys.modules.items()):
        if name in ("torch", "torch.testing") or "torchcts" in (getattr(module, "__file__", None) or ""):
            vars(module).update({key: wrapped[id(x)] for key, x in vars(module).items() if id(x) in wrapped})


def pytest_runtest_logreport(report):
    if report.when == "call":
        _found["first"] = _found["first"] or time.time()
        _found["tests"] += 1
        with open(os.environ["PEER_FIGURES"], "w") as file:
            json.dump(_found, file)
        if os.environ["PEER_SAMPLE"] == "first":
            pytest.exit("that was the first result")


def pytest_runtest_setup():
    _found.setdefault("cpu_at_first", time.process_time())


def pytest_runtest_teardown():
    _found["cpu"] = time.process_time()
