"""Show that each kernel is right on a range of calls, and each broken version wrong on one.

Run `TRITON_INTERPRET=1 python -m triton_sample_2.witnesses`. An error is the largest difference from
PyTorch in float64, relative to the largest expected magnitude. The correct kernel must stay within
half the tolerance and the broken one must exceed twice the tolerance or divide by zero.
"""

import importlib
import importlib.util
import itertools
import math
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from triton_sample_2 import add_layer_norm

HERE = Path(__file__).parent
GUARD = 8192
EPS = torch.finfo(torch.float32).eps
REFERENCES = {
    "rms_norm": lambda x, shape, weight=None, eps=EPS: functional.rms_norm(x, shape, weight, eps),
    "cross_entropy": functional.cross_entropy,
    "linear": functional.linear,
    "cumsum": torch.cumsum,
    "attention": functional.scaled_dot_product_attention,
    "add_layer_norm": add_layer_norm.reference,
}


def new_empty(like, shape, dtype=None, device=None):
    """Stand in for Tensor.new_empty: all NaN, and with room after it for stray writes."""
    out = torch.empty(shape, dtype=dtype or like.dtype, device=device)
    if not out.numel():
        return out
    padded = torch.full((out.numel() + GUARD,), math.nan, dtype=out.dtype)
    return out.set_(padded.untyped_storage(), 0, out.shape)


def spacious(t):
    """Copy `t` to the start of a larger allocation."""
    return new_empty(t, t.shape).copy_(t)


def cached(t):
    """Copy `t` to the start of a cache whose later positions hold NaN."""
    return functional.pad(t, (0, 0, 0, 64), value=math.nan)[:, :, :-64]


def r(*shape):
    return torch.randn(shape)


def labels(*values):
    return torch.tensor(values)


def qkv(n_q, n_k, e=16, heads=2, kv_heads=2):
    return r(2, heads, n_q, e), r(2, kv_heads, n_k, e), r(2, kv_heads, n_k, e)


def call(*args, grads=(), wrt=None, tol=None, **kwargs):
    """Describe a call. `grads` go back from the results to the arguments at positions `wrt`."""
    tol = tol or (1e-2 if args[0].dtype == torch.float16 else 1e-4)
    return SimpleNamespace(args=args, kwargs=kwargs, grads=grads, wrt=wrt, tol=tol)


WITNESSES = {
    "rms-norm-squares-in-half": lambda: call((r(4, 64) * 200).half(), (64,)),
    "rms-norm-default-eps": lambda: call(r(4, 64) * 1e-3, (64,)),
    "rms-norm-mean-over-block": lambda: call(r(4, 96), (96,)),
    "rms-norm-backward-overwrites-gradient": lambda: call(r(4, 64), (64,), r(64), grads=[r(4, 64)]),
    "rms-norm-backward-strided-gradient": lambda: call(r(8, 16), (16,), r(16), grads=[r(16, 8).t()]),
    "rms-norm-idle-programs-leave-garbage": lambda: call(r(50, 16), (16,), r(16), grads=[r(50, 16)]),
    "rms-norm-backward-projection-without-weight": lambda: call(r(4, 16), (16,), r(16), grads=[r(4, 16)]),
    "cross-entropy-mean-counts-ignored": lambda: call(r(4, 10), labels(1, -100, 3, 9)),
    "cross-entropy-ignored-gradient-unwritten": lambda: call(r(4, 10), labels(1, -100, 3, 9), grads=[r()]),
    "cross-entropy-backward-ignores-negative-only": lambda: call(
        r(4, 10), labels(1, 0, 3, 0), ignore_index=0, grads=[r()]
    ),
    "cross-entropy-scalar-upstream-gradient": lambda: call(
        r(4, 10), labels(1, 0, 3, 9), reduction="none", grads=[r(4)]
    ),
    "cross-entropy-smoothing-gradient-skips-target": lambda: call(
        r(4, 10), labels(1, 0, 3, 9), label_smoothing=0.1, grads=[r()]
    ),
    "cross-entropy-strided-targets": lambda: call(r(3, 10), labels(1, 0, 3, 9, 5, 2)[::2]),
    "cross-entropy-losses-in-half": lambda: call((r(600, 16) * 80).half(), torch.randint(16, (600,))),
    "linear-depth-mask-not-advanced": lambda: call(r(20, 128)[:, :80], r(24, 128)[:, :80]),
    "linear-pointer-step-without-stride": lambda: call(r(80, 32), r(24, 32), grads=[r(80, 24)]),
    "linear-bias-without-tile-offset": lambda: call(r(20, 32), r(96, 32), r(96)),
    "linear-store-without-column-mask": lambda: call(r(20, 32), r(70, 32)),
    "linear-accumulates-in-half": lambda: call(
        r(20, 16384).abs().half(), r(8, 16384).abs().half(), tol=1.5e-3
    ),
    "linear-grid-for-other-tile": lambda: call(r(20, 32), r(128, 32)),
    "linear-bias-gradient-needs-weight": lambda: call(
        r(8, 32), r(16, 32), r(16), grads=[r(8, 16)], wrt=(0, 2)
    ),
    "cumsum-carry-of-last-block-only": lambda: call(r(2, 2500), 1),
    "cumsum-scans-in-half": lambda: call(r(20000, 16).abs().half(), 0, tol=1.2e-3),
    "cumsum-negative-dim": lambda: call(spacious(r(3, 8)), -1),
    "cumsum-output-keeps-input-layout": lambda: call(r(8, 6).t(), 1),
    "cumsum-grid-drops-last-lines": lambda: call(r(8, 40), 0),
    "cumsum-backward-blocks-in-forward-order": lambda: call(r(2, 1500), 1, grads=[r(2, 1500)]),
    "cumsum-empty-input-launched": lambda: call(r(4, 0), 0),
    "attention-key-heads-interleaved": lambda: call(*qkv(8, 8, heads=4, kv_heads=2), enable_gqa=True),
    "attention-partial-block-unmasked": lambda: call(*qkv(8, 70)),
    "attention-diagonal-block-unmasked": lambda: call(*qkv(64, 64, e=128), is_causal=True),
    "attention-single-query-not-causal": lambda: call(*qkv(1, 20), is_causal=True),
    "attention-given-scale-in-base-e": lambda: call(*qkv(8, 16), scale=0.3),
    "attention-batch-stride-from-heads": lambda: call(
        r(2, 2, 8, 16), r(2, 8, 2, 16).transpose(1, 2), r(2, 2, 8, 16)
    ),
    "attention-values-past-end": lambda: call(r(1, 2, 8, 16), r(1, 2, 20, 16), cached(r(1, 2, 20, 16))),
    "add-layer-norm-residual-uses-input-stride": lambda: call(r(8, 32), r(8, 64)[:, :32], r(32), r(32)),
    "add-layer-norm-sum-overwrites-residual": lambda: call(r(8, 32), r(8, 32), r(32), r(32)),
    "add-layer-norm-one-pass-variance": lambda: call(r(8, 64), r(8, 64) + 3000, r(64), r(64), tol=5e-3),
    "add-layer-norm-padding-in-variance": lambda: call(r(8, 40), r(8, 40) + 1, r(40), r(40)),
    "add-layer-norm-drops-gradient-of-sum": lambda: call(
        r(8, 32), r(8, 32), r(32), r(32), grads=[r(8, 32), r(8, 32)]
    ),
    "add-layer-norm-saves-input-not-sum": lambda: call(
        r(8, 32), r(8, 32), r(32), r(32), grads=[r(8, 32), r(8, 32)]
    ),
    "add-layer-norm-bias-gradient-stored": lambda: call(
        r(40, 32), r(40, 32), r(32), r(32), grads=[r(40, 32), r(40, 32)]
    ),
}


def sweep(dtype, strided):
    """Yield kernel names with calls that cover their domains."""

    def t(*shape):
        if strided and shape:
            return r(*shape[::-1], 2).to(dtype)[..., 0].permute(*reversed(range(len(shape))))
        return r(*shape).to(dtype)

    for shape in (0, 8), (7,), (2, 3, 40), (50, 16), (2, 5000):
        n = shape[-1]
        yield "rms_norm", call(t(*shape), (n,), t(n), grads=[t(*shape)])
        yield "rms_norm", call(t(*shape), shape[-2:], eps=0.1, grads=[t(*shape)])
        yield "add_layer_norm", call(t(*shape), t(*shape), t(n), t(n), grads=[t(*shape), t(*shape)])
    for (m, n), reduction, (ignore, smoothing) in itertools.product(
        [(0, 4), (3, 1), (5, 37), (3, 4500)], ["none", "mean", "sum"], [(-100, 0.0), (0, 0.2)]
    ):
        target = torch.randint(n, (m,))
        target[:1] = ignore
        options = {"ignore_index": ignore, "reduction": reduction, "label_smoothing": smoothing}
        grad = t(m) if reduction == "none" else t()
        yield "cross_entropy", call(t(m, n), target, grads=[grad], **options)
    masked = t(2, 2100)
    masked[:, :2050] = -math.inf
    yield "cross_entropy", call(masked, labels(2060, 2099), grads=[t()])
    for lead, n, k in (
        ((), 5, 3),
        ((0,), 4, 4),
        ((3,), 4, 0),
        ((3,), 0, 4),
        ((2, 5), 130, 70),
        ((70,), 65, 33),
    ):
        yield "linear", call(t(*lead, k), t(n, k), t(n), grads=[t(*lead, n)])
        yield "linear", call(t(*lead, k), t(n, k), grads=[t(*lead, n)])
    for shape in (), (1,), (4, 0), (2500,), (140, 19), (3, 4, 5):
        for dim in range(-1, max(len(shape), 1)):
            yield "cumsum", call(t(*shape), dim, grads=[t(*shape)])
    special = t(2, 1100)
    special[0, 3], special[0, 1050], special[1, 7] = math.inf, -math.inf, math.nan
    yield "cumsum", call(special, 1)
    for (n_q, n_k, e, kv_heads, scale), causal in itertools.product(
        [(0, 3, 8, 4, None), (1, 70, 1, 1, 0.0), (70, 20, 40, 2, -0.2), (70, 130, 128, 2, None)],
        [False, True],
    ):
        tensors = t(2, 4, n_q, e), t(2, kv_heads, n_k, e), t(2, kv_heads, n_k, e)
        yield "attention", call(*tensors, is_causal=causal, scale=scale, enable_gqa=kv_heads != 4)


def is_float(a):
    return torch.is_tensor(a) and a.is_floating_point()


def observe(function, case, convert):
    """Return all that a caller can see afterwards: results, gradients and inputs."""
    args = [convert(a).detach() if is_float(a) else a for a in case.args]
    tensors = [a for a in args if is_float(a)]
    grads = [convert(g) for g in case.grads]
    leaves = [t.requires_grad_() for t in ([args[i] for i in case.wrt] if case.wrt else tensors) if grads]
    results = function(*args, **case.kwargs)
    seen = list(results) if isinstance(results, tuple) else [results]
    if leaves:
        seen += torch.autograd.grad(seen, leaves, grads, materialize_grads=True)
    return [t.detach() for t in seen + tensors + grads]


def error(kernel, function, case):
    with sdpa_kernel(SDPBackend.MATH):
        expected = observe(REFERENCES[kernel], case, torch.Tensor.double)
    with mock.patch.object(torch.Tensor, "new_empty", new_empty):
        actual = observe(function, case, lambda t: t)
    worst = 0.0
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape or got.dtype != case.args[0].dtype:
            return math.inf
        if want.numel():
            same = (got == want) | (got.isnan() & want.isnan())
            gap = torch.where(same, 0.0, (got - want).abs()).max()
            size = want.nan_to_num(0.0, 0.0, 0.0).abs().max().clamp_min(1e-6)
            worst = max(worst, (gap / size).nan_to_num(math.inf, math.inf).item())
    return worst


def correct(kernel):
    return getattr(importlib.import_module(f"triton_sample_2.{kernel}"), kernel)


def broken(entry, directory):
    """Write the entry's version as a module in `directory` and return its entry point."""
    source = (HERE / f"{entry['kernel']}.py").read_text(encoding="utf-8")
    for edit in entry.get("edits", [entry]):
        if (count := source.count(edit["old"])) != 1:
            raise ValueError(f"{entry['name']}: {edit['old']!r} occurs {count} times, expected once")
        source = source.replace(edit["old"], edit["new"])
    path = Path(directory) / f"{entry['name'].replace('-', '_')}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, entry["kernel"])


def witness(name):
    torch.manual_seed(0)
    return WITNESSES[name]()


def main():
    warnings.simplefilter("ignore", RuntimeWarning)
    torch.manual_seed(0)
    calls = failures = 0
    for dtype, strided in itertools.product([torch.float32, torch.float16], [False, True]):
        for kernel, case in sweep(dtype, strided):
            calls += 1
            if (gap := error(kernel, correct(kernel), case)) > case.tol / 2:
                failures += 1
                print(f"FAILED {kernel} {dtype} {tuple(case.args[0].shape)} {case.kwargs} {gap:.1e}")
    entries = tomllib.loads((HERE / "broken.toml").read_text(encoding="utf-8"))["broken"]
    with tempfile.TemporaryDirectory() as directory:
        for entry in entries:
            name, kernel = entry["name"], entry["kernel"]
            case = witness(name)
            good = error(kernel, correct(kernel), case)
            try:
                bad = error(kernel, broken(entry, directory), witness(name))
            except ZeroDivisionError:
                bad = math.inf
            ok = good <= case.tol / 2 and bad > 2 * case.tol
            failures += not ok
            print(f"{'ok' if ok else 'FAILED':6} {name:48} correct {good:.1e}  broken {bad:.1e}")
    print(f"{calls} calls of correct kernels, {len(entries)} broken versions, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
