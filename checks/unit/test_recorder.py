"""What `record_calls` and `torchstone record` note, what they leave out, and that they change no result."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchstone.core.errors import UnverifiedError, UsageError
from torchstone.models import recordings, tally
from torchstone.models.format import Constant, RecordedCall, Tensor, leaves
from torchstone.models.neutral import aten, neutral
from torchstone.models.recorder import record_calls

ATTENTION = "aten::scaled_dot_product_attention"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def calls_in(path, op=None):
    return [call for call in recordings.load(str(path)).calls if op in (None, call.op)]


def ops_in(path):
    return [call.op.removeprefix("aten::") for call in calls_in(path)]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, 16), nn.RMSNorm(16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.lstm, self.head = nn.LSTM(16, 16, batch_first=True), nn.Linear(16, 50)

    def forward(self, tokens):
        x = self.norm(F.dropout(self.embedding(tokens), 0.25))
        x = self.attention(x, x.flip(1), x, need_weights=False)[0]
        x = torch.einsum("bld,de->ble", self.lstm(x.float())[0], self.head.weight.chunk(2)[0][:16])
        return self.head(x)


def test_a_call_has_its_layouts_scalars_and_count(path):
    x = torch.ones(4, 6)[1:, 1:].t()
    with record_calls(path):
        for alpha in (1.5, 1.5, 2):
            torch.add(x, x, alpha=alpha)
        x.to(torch.int8, memory_format=torch.contiguous_format)
        x.clamp(max=float("inf"))
        x.t_()
    first, second = (Tensor("float32", (5, 3), (1, 6), 7, same_as=n) for n in (None, 0))
    assert calls_in(path) == [
        RecordedCall("aten::add.Tensor", (first, second), {"alpha": 1.5}, count=2),
        RecordedCall("aten::add.Tensor", (first, second), {"alpha": 2}),
        RecordedCall(
            "aten::_to_copy",
            (first,),
            {"dtype": Constant("int8"), "memory_format": Constant("contiguous_format")},
        ),
        RecordedCall("aten::clamp", (first, None, Constant("inf"))),
        RecordedCall("aten::t_", (first,)),
    ]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_results_and_random_numbers_are_the_same_to_the_bit(path, mode, autocast):
    def run(recording):
        torch.manual_seed(0)
        model, z = Block(), torch.randn(3, 3, dtype=torch.complex64)
        model.lstm = nn.GRU(16, 16, batch_first=True)  # oneDNN's LSTM needs AVX-512 for bfloat16
        with recording, mode(), torch.autocast("cpu", enabled=autocast):
            y = model(torch.randint(50, (2, 9)))
            if y.requires_grad:
                y.float().square().sum().backward()
            results = [y, torch.kron(z.conj(), z), z.mH @ z, torch.vmap(torch.dot)(z, z), torch.rand(3)]
        return results + [x.grad for x in model.parameters()]

    torch.testing.assert_close(run(record_calls(path)), run(contextlib.nullcontext()), rtol=0, atol=0)
    assert calls_in(path, ATTENTION)[0].args[0].dtype == ("bfloat16" if autocast else "float32")


def test_inference_mode_takes_composites_apart_as_no_grad_does(path):
    model, tokens, found = Block(), torch.randint(50, (2, 9)), []
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), record_calls(path):
            model(tokens)
        found.append(calls_in(path))
    assert found[0] == found[1]
    assert {"addmm", "bmm", "rms_norm", "lstm.input", "native_dropout"} <= set(ops_in(path))


def test_the_cpu_and_the_meta_device_give_the_same_operators(path):
    found = []
    for device in ("cpu", "meta"):
        model, tokens = Block().to(device), torch.randint(50, (2, 9), device=device)
        with record_calls(path):
            model(tokens).sum().backward()
        assert recordings.load(str(path)).device == device
        found.append(set(ops_in(path)) - {"clone", "_unsafe_view"})  # these follow from results' strides
        assert [x.op for x in calls_in(path) if x.backward] == [
            "aten::rms_norm",
            ATTENTION,
            "aten::lstm.input",
        ]
    assert found[0] == found[1]
    assert "embedding_dense_backward" in found[0]


def test_channels_last_survives_a_convolution_on_the_meta_device(path):
    found = []
    for device in ("cpu", "meta"):
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3))
        model, x = model.to(device, memory_format=torch.channels_last), torch.ones(2, 3, 8, 8, device=device)
        with record_calls(path):
            model(x).square().sum().backward()
        found.append(calls_in(path))
    assert found[0] == found[1]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_attention_is_one_call_with_its_backward(path, device):
    q, k, v = (torch.ones(1, 2, 8, 4, device=device, requires_grad=needs) for needs in (True, False, True))
    with record_calls(path):
        results = [F.scaled_dot_product_attention(q, k, v, None, 0.0, True, scale=0.5) for _ in range(3)]
        torch.autograd.grad(results[0], (q, v), k)
    plain, wanted = (Tensor("float32", (1, 2, 8, 4), requires_grad=needs) for needs in (False, True))
    keywords = {"is_causal": True, "scale": 0.5}
    assert calls_in(path) == [
        RecordedCall(ATTENTION, (plain, plain, plain), keywords, count=2),
        RecordedCall(ATTENTION, (wanted, plain, wanted), keywords, backward=True),
    ]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_attention_whole(path, reentrant):
    def layer(x):
        return F.scaled_dot_product_attention(x.sin(), x, x)

    x = torch.ones(1, 2, 8, 4, requires_grad=True)
    with record_calls(path):
        checkpoint(layer, x, use_reentrant=reentrant).sum().backward()
    assert any(call.backward for call in calls_in(path, ATTENTION))
    assert "cos" in ops_in(path)
    assert not any("flash" in op for op in ops_in(path))


def test_dropout_is_noted_as_an_accelerator_gets_it(path):
    x = torch.ones(3, 5, requires_grad=True)
    with record_calls(path):
        F.dropout(x, 0.5, training=False)
        torch.autograd.grad(F.dropout(x, 0.75), x, x)
    values = Tensor("float32", (3, 5))
    assert calls_in(path) == [
        RecordedCall("aten::native_dropout", (values, 0.75, True)),
        RecordedCall("aten::native_dropout_backward", (values, Tensor("bool", (3, 5)), 4.0)),
    ]


def test_cudnn_batch_norm_becomes_the_native_call_with_the_same_gradients():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(4, 3, 2), 3, 3])
    running, gradient = (torch.zeros(3), torch.ones(3)), torch.randn(4, 3, 2)
    op, args, _ = neutral(aten.cudnn_batch_norm.default, (x, weight, bias, *running, True, 0.1, 1e-5), {})
    y, *saved = op(*args)
    cudnn = (x, gradient, weight, *running, *saved, 1e-5, torch.empty(0))
    op, args, _ = neutral(aten.cudnn_batch_norm_backward.default, cudnn, {})
    torch.testing.assert_close(op(*args), torch.autograd.grad(y, (x, weight, bias), gradient))


def test_other_data_gives_the_same_file(path):
    contents = []
    for secret in (17, 42):
        table, many = torch.randn(99, 2), torch.arange(20) + secret
        with record_calls(path):
            F.embedding(torch.tensor([secret]), table)
            F.embedding(torch.tensor([secret] * 20), table)
            F.mse_loss(many.float(), many)
            (many * torch.tensor(secret)).sum().item()
            torch._assert_async(many[0], f"patient {secret}")
        contents.append(path.read_bytes())
    assert contents[0] == contents[1]


def test_the_range_of_indices_covers_all_their_calls(path):
    table, indices = torch.ones(99, 2), torch.arange(20)
    with record_calls(path):
        for start in (30, 5, 60):
            F.embedding(indices + start, table)
    [call] = calls_in(path, "aten::embedding")
    assert (call.args[1].range, call.count) == ((5, 79), 3)


@pytest.mark.parametrize(
    ("options", "op"),
    [
        ({}, "addcdiv_"),
        ({"foreach": True}, "_foreach_addcdiv_.ScalarList"),
        ({"fused": True}, "_fused_adamw_"),
    ],
)
def test_the_steps_of_an_optimizer_do_not_pile_up(path, options, op):
    weight = nn.Parameter(torch.ones(3))
    weight.grad, optimizer = torch.ones(3), torch.optim.AdamW([weight], **options)
    with record_calls(path):
        for step in range(40):
            optimizer.param_groups[0]["lr"] = 1 / (step + 2)
            optimizer.step()
    assert [call.count for call in calls_in(path, f"aten::{op}")] == [1, 1, 38]


def test_a_growing_cache_keeps_each_magnitude_and_its_last_size(path, capsys):
    cache = token = torch.ones(1, 4, device="meta")
    with record_calls(path):
        for _ in range(300):
            cache = torch.cat([cache, token])
    lengths = [call.args[0][0].shape[0] for call in calls_in(path)]
    assert len(lengths) == 31 + 4 * 16
    assert {1, 64, 127, 128, 255, 256, 300} <= set(lengths)
    assert "aten::cat ×205" in capsys.readouterr().err


@given(st.lists(st.tuples(st.integers(32, 70), st.sampled_from([0.5, 1.0, 2.0, 3.0, 1, True])), min_size=1))
def test_a_tally_loses_no_count_and_invents_no_call(series):
    calls = [RecordedCall("aten::mul.Scalar", (Tensor("float32", (n,)), x)) for n, x in series]
    counted = tally.Tally()
    for call in calls:
        counted.add(call)
    made, kept = ([repr(leaves(call)) for call in x] for x in (calls, counted.calls()))
    assert sum(call.count for call in counted.calls()) == len(calls)
    assert {made[0], made[-1]} <= set(kept) <= set(made)
    assert len(set(kept)) == len(kept)


@pytest.mark.parametrize(("limit", "most"), [("MOST_CALLS", 2), ("MOST_BYTES", 2**14 + 350)])
def test_a_full_recording_is_written_and_says_so(path, monkeypatch, capsys, limit, most):
    monkeypatch.setattr(tally, limit, most)
    x = torch.ones(2)
    with record_calls(path):
        x.sin().cos().exp()
    assert ops_in(path) == ["sin", "cos"]
    assert "(the recording is full): aten::exp ×1" in capsys.readouterr().err


def test_what_the_format_cannot_hold_is_named(path, capsys):
    twice = torch.library.custom_op(
        "mine::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    x = torch.ones(2, 2)
    sparse = x.to_sparse()
    with record_calls(path):
        twice(twice(x)).exp()
        sparse.neg()
    assert ops_in(path) == ["exp"]
    notices = capsys.readouterr().err
    assert "(not ATen): mine::twice ×2" in notices
    assert "(torch.sparse_coo): aten::neg ×1" in notices


def test_a_compiled_function_is_noted_as_its_eager_calls(path):
    x, compiled = torch.ones(2), torch.compile(lambda x: x.sin(), backend="eager", fullgraph=True)
    with record_calls(path):
        compiled(x)
    assert ops_in(path) == ["sin"]


def test_calls_on_the_host_are_not_the_devices(path, capsys):
    with record_calls(path):
        torch.ones(9).exp().to("meta").view(3, 3).mm(torch.empty(3, 99, device="meta")) * torch.tensor(2.0)
    assert ops_in(path) == ["_to_copy", "view", "empty.memory_format", "mm", "mul.Tensor"]
    assert calls_in(path)[-1].args[1] == Tensor("float32", (), host=True)
    assert "(on cpu, and the model is on meta): aten::ones ×1, aten::exp ×1" in capsys.readouterr().err


def test_threads_are_followed_and_nothing_stays_behind(path):
    x, start = torch.ones(1, 1, 2, 2), threading.Thread.start
    with record_calls(path):
        thread = threading.Thread(target=F.scaled_dot_product_attention, args=(x, x, x))
        thread.start()
        thread.join()
    assert [call.op for call in calls_in(path)] == [ATTENTION]
    assert threading.Thread.start is start
    assert not torch._C._dispatch_has_kernel_for_dispatch_key(ATTENTION, "AutogradCPU")


def test_no_file_is_lost(path):
    path.write_text("print('my script')")
    with pytest.raises(UsageError, match="exists and is not a recording"), record_calls(path):
        pytest.fail("the block must not run")
    path.unlink()
    with record_calls(path):
        torch.ones(1)
        with pytest.raises(UsageError, match="do not nest"), record_calls(path):
            pass
    with pytest.raises(UnverifiedError, match="no ATen call"), record_calls(path):
        pass
    with pytest.raises(KeyError), record_calls(path):
        raise KeyError
    assert ops_in(path) == ["ones"]


SCRIPT = """
import os, sys, torch
from beside import WIDTH

if __name__ == "__main__":
    print(sys.argv)
    os.chdir("..")
    assert os.path.exists(__file__)
    model = torch.nn.Linear(WIDTH, 2).double()
    model.load_state_dict(model.state_dict())
    model(torch.ones(3, WIDTH, dtype=torch.float64))
    {ending}
"""


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(7)", 7), ("1 / 0", 1)])
def test_the_command_runs_a_script_as_python_does(tmp_path, ending, status):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "beside.py").write_text("WIDTH = 5")
    (tmp_path / "code" / "train.py").write_text(SCRIPT.format(ending=ending))
    command = [sys.executable, "-m", "torchstone", "record", "--out", "my net.json", "code/train.py"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "python")}
    done = subprocess.run(
        [*command, "--out", "-h"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (status, "['code/train.py', '--out', '-h']\n")
    assert ("incomplete" in done.stderr) == bool(status)
    assert ("ZeroDivisionError" in done.stderr) == (status == 1)
    assert "record.py" not in done.stderr
    assert ops_in(tmp_path / "my net.json") == ["ones", "t", "addmm"]
    assert recordings.load(str(tmp_path / "my net.json")).name == "my-net"
