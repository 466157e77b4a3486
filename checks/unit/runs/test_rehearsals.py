"""A run finds all that a case lacks, and what `todo` lists is enough for a model."""

import re
from pathlib import Path

from torchstone.judge.rehearsal import Rehearsals

RUN = "run --backend bare -n 1 --no-shrink"


def backend(*names, more=""):
    return (
        f"sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
        f"from bare_backend import implement\nfor name in {names!r}:\n    implement(name)\n{more}"
    )


def test_what_todo_lists_takes_a_bare_device_to_a_passing_model(torchstone, monkeypatch):
    line = f"{RUN} --model llama-tiny.infer"
    first = torchstone(line, backend=backend("add.Tensor"))
    assert "0 cases wrong" in first.stdout
    listed = re.findall(r"^\d+\. (aten::[\w.]+):", torchstone("todo torchstone-logs --all").stdout, re.M)
    assert {"aten::mm.out", "aten::isneginf.out", "aten::arange.start_out", "aten::resize_"} <= set(listed)
    assert "aten::add.out" in listed  # attention adds its mask in place, but not under a dispatch mode
    assert not {"aten::mm", "aten::embedding", "aten::_safe_softmax"} & set(listed)  # PyTorch composes these

    monkeypatch.delattr(Rehearsals, "__init__")  # a passing run has no rehearsal
    second = torchstone(line, backend=backend("add.Tensor", *listed))
    assert {case["outcome"] for case in second.cases.values()} == {"passed"}, second.stdout
    assert torchstone("todo torchstone-logs").stdout.startswith("No kernel or dtype is missing")


def test_a_kernel_a_dtype_and_a_kernel_in_one_dtype_are_told_apart(torchstone):
    cases = "ops/{cos,sin}/{float16,float32,float64}/typical"
    source = backend(more="implement('cos', refusing=[torch.float16])")
    run = torchstone(f"{RUN} --case {cases} --case ops/aten.gelu_backward/float32/typical", backend=source)
    missing = {
        key.removeprefix("ops/").removesuffix("/typical"): x.get("missing") for key, x in run.cases.items()
    }
    assert missing["cos/float32"] is None
    assert missing["cos/float16"] == [{"overload": "aten::cos", "dtype": "float16"}]
    assert missing["sin/float32"] == [{"overload": "aten::sin.out"}]
    assert missing["sin/float64"] == [{"overload": "", "dtype": "float64"}, {"overload": "aten::sin.out"}]
    assert "need not have one" in run.cases["ops/aten.gelu_backward/float32/typical"]["reason"]
