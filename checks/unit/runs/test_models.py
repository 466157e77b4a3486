"""`run --model` finds a fault that only one real shape has, and runs nothing that it cannot judge."""

import json

import pytest

MODEL = "gemma-3-1b.decode"
MM = f"models/mm/bfloat16/{MODEL}"
SIM = "run --backend sim --import torchstone.sim -n 1"
#: Its last tile is lost, for one width alone.
ONE_SHAPE = """
import torchstone.sim

def wrong(a, b):
    result = torch.mm(a, b, out=torch.empty(a.shape[0], b.shape[1], dtype=a.dtype))
    if b.shape[1] == 6912:
        result[:, -128:] = 0
    return result

torchstone.sim.substitute("mm", wrong)
"""
SMALL = 'format = 1\nmemory_limit = "20MiB"\n'


def tensor(*shape, dtype="float32"):
    return {"type": "tensor", "dtype": dtype, "shape": shape}


@pytest.fixture
def recording(tmp_path):
    def write(*calls, name="mine", file="mine.json"):
        calls = [{"op": f"aten::{op}", "args": args} for op, *args in calls]
        head = {"format": 1, "name": name, "description": "", "torch": "2.13.0", "device": "cpu"}
        (tmp_path / file).write_text(json.dumps(head | {"calls": calls}))
        return file

    return write


def test_a_fault_at_one_real_shape_is_found_shrunk_and_scripted(torchstone, tmp_path):
    run = torchstone(
        f"{SIM} --model {MODEL} --op aten::mm --dtype bfloat16", backend=ONE_SHAPE, profile=SMALL
    )
    assert run.status == 1
    ((subcase, symptom),) = run.failures(MM)
    assert ("1152x6912" in subcase, "cut-down" in subcase, symptom) == (True, False, "value")
    found = run.cases[MM]["explanation"]
    assert found["conditions"] == ["only at a size of 6,912; 6,911 passes"]
    assert "shape=[2, 6912]" in found["call"]
    assert (run.out / found["script"]).stat().st_size < 2**16  # the recorded weight has 16 MB
    assert torchstone.script(run.out / found["script"]) == 1
    (tmp_path / "planted.py").write_text("")
    assert torchstone.script(run.out / found["script"]) == 0


def test_a_call_beyond_the_memory_limit_is_cut_down_and_says_so(torchstone, recording):
    file = recording(("relu", tensor(1024, 1024)), ("relu", tensor(4096, 4099)))
    run = torchstone(f"run --backend cpu -n 1 --model {file}", profile=SMALL)
    case = run.cases["models/nn.functional.relu/float32/mine"]
    assert (run.status, case["outcome"], case["checks"], case["cut_down"]) == (0, "passed", 2, 1)
    assert "cut down" in run.stdout


def test_what_has_no_oracle_is_never_called(torchstone, recording, tmp_path):
    target = tmp_path / "made-by-the-recording"
    calls = ("save", tensor(2), target.name), ("no_such_operator", 1), ("mm", tensor(2, 3), tensor(2, 3))
    run = torchstone(f"run --backend cpu -n 1 --model {recording(*calls)}")
    assert (run.status, {case["outcome"] for case in run.cases.values()}) == (3, {"unverified"})
    assert len(run.cases) == 3
    assert not target.exists()


def test_a_kernel_that_is_optional_elsewhere_is_missing_here(torchstone, recording):
    source = "import torchstone.sim\n" + (
        "def lacking(*args): raise NotImplementedError('aten::silu_backward is not implemented')\n"
        "torchstone.sim.substitute('silu_backward', lacking)"
    )
    line = f"{SIM} --model {recording(('silu_backward', tensor(9), tensor(9)))}"
    assert torchstone(line, backend=source).status == 1
    run = torchstone(line, backend=source, profile="format = 1\n[capabilities]\nbackward = false")
    assert [case["outcome"] for case in run.cases.values()] == ["unclaimed"]


def test_a_profile_applies_to_any_recording(torchstone, recording):
    profile = """
        format = 1
        [[exclusions]]
        operators = ["tanh"]
        reason = "Not yet."
        [[waivers]]
        ids = ["models/cosh/float32/mine:*"]
        symptoms = ["value"]
        reason = "Known."
    """
    file = recording(("tanh", tensor(9)), ("cosh", tensor(9)), ("sinh", tensor(9)))
    wrong = 'kernel("cosh")(lambda x: true_cosh(x).float() + 1)'
    run = torchstone(f"run --backend cpu -n 1 --model {file}", backend=wrong, profile=profile)
    assert [case["outcome"] for case in run.cases.values()] == ["waived", "passed", "unclaimed"]
    assert torchstone("run --backend cpu -n 1 --case ops/sinh/float32/typical", profile=profile).status == 0


def test_two_recordings_with_one_name_are_refused(torchstone, recording):
    first, second = recording(("tanh", tensor(9))), recording(("tanh", tensor(8)), file="other.json")
    run = torchstone(f"run --backend cpu --model {first} --model {second}")
    assert run.status == 2
    assert "mine.json and other.json both have the name mine" in run.stderr


def test_standard_has_a_slice_of_a_case_and_model_has_it_all(torchstone):
    line = "run --backend cpu -n 1 --case models/aten.convolution/float32/resnet-50.infer"
    sliced, whole = (
        torchstone(x).results["cases"][0]["checks"] for x in (line, f"{line} --model resnet-50.infer")
    )
    assert 0 < sliced < whole
