"""A waiver hides no more than it was written for, and a shipped one requires no defect of a backend."""

import sys

import msgspec

from torchstone.profile import reader
from torchstone.profile.model import Waiver

LARGE = "ops/neg/float32/large"
CASES = f"--case 'ops/neg/{{float32,float64,int32,int64,float16}}/typical' --case {LARGE}"
RUN = f"run --backend cpu -n 1 --level full {CASES}"

#: Each dtype goes wrong in its own way, in the last `count` elements.
SPOILS = """
    @kernel("neg")
    def neg(x):
        result = torch.neg(x, out=torch.empty(x.shape, dtype=x.dtype))
        if x.numel() > 100:
            if x.dtype == torch.float64:
                result.view(-1)[-{count}:] = torch.nan
            elif x.dtype == torch.float16:
                x.detach().view(-1)[-{count}:] = 77
            elif x.dtype == torch.int64:
                result.view(-1)[-1] += {count}
            else:
                result.view(-1)[-{count}:] += 1
        return result
"""


def test_a_baseline_holds_until_the_backend_gets_worse(torchstone, tmp_path):
    mild, gross = SPOILS.format(count=1), SPOILS.format(count=400)
    assert (
        torchstone(f"{RUN} --out mild", backend=mild, profile="", out="mild").results["counts"]["failed"] == 6
    )
    profile = torchstone("baseline mild").stdout
    assert torchstone(RUN, backend=mild, profile=profile).results["counts"]["waived"] == 6
    assert torchstone("verify torchstone-logs --partial --profile profile.toml").status == 0

    run = torchstone(RUN, backend=gross, profile=profile)
    assert (run.status, run.results["counts"]["failed"]) == (1, 6)
    for case in run.cases.values():
        assert all("worse than its waiver allows" in x["message"] for x in case["failures"])
    assert "4d is worse than its waiver allows: 400 wrong elements, more than 1" in run.stdout
    assert run.cases[LARGE]["failures"][0]["extent"]["elements"] == 400
    diff = torchstone("diff mild torchstone-logs")
    assert (diff.status, "6 cases: more elements are wrong, or by more" in diff.stdout) == (1, True)
    assert "worse than" not in torchstone("baseline torchstone-logs").stdout


def test_the_least_memory_limit_leaves_the_controls_their_room(torchstone):
    profile = f'memory_limit = {reader.LEAST_MEMORY}\ndtypes = ["complex128"]'
    run = torchstone("run --backend cpu -n 1 --case ops/neg/complex128/typical", profile=profile)
    assert {control["outcome"] for control in run.results["controls"]} == {"passed"}


def test_only_stock_pytorch_has_to_show_a_shipped_defect(torchstone, tmp_path, monkeypatch):
    case = "ops/neg/float32/typical"
    stale = Waiver((f"{case}:*",), ("value",), "Mended since.")
    shipped = msgspec.structs.replace(reader.shipped("cpu"), environments={}, waivers=(stale,))
    monkeypatch.setattr(reader, "shipped", lambda device: shipped)
    line = f"run --backend cpu -n 1 --case {case}"
    assert {symptom for _, symptom in torchstone(f"{line} --out stock", out="stock").failures(case)} == {
        "stale-waiver"
    }
    assert torchstone(line, backend="").status == 0
    assert torchstone("verify torchstone-logs --partial").status == 0
    assert torchstone("diff stock torchstone-logs").status == 0

    (tmp_path / "better-1.dist-info").mkdir()
    (tmp_path / "better-1.dist-info" / "METADATA").write_text("Name: better\nVersion: 1\n")
    (tmp_path / "better-1.dist-info" / "entry_points.txt").write_text(
        "[torch.backends]\nbetter = os:getpid\n"
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert reader.is_borrowed(None, ())
    assert not reader.is_borrowed("own.toml", ("better",))
    assert reader.is_borrowed(str(reader.PACKAGE / "sim" / "profile.toml"), ("better",))
