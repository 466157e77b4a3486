"""Show that each kernel is right on a range of calls, and each broken version wrong on one.

Run `TRITON_INTERPRET=1 python -m triton_sample_3.witnesses`. An error is the largest difference from
PyTorch in float64, relative to the largest expected magnitude. The correct kernel must stay within
half the tolerance and the broken one must exceed twice the tolerance and ten times the error of
PyTorch's own kernel in that dtype.
"""

import importlib
import importlib.util
import itertools
import math
import mmap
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

from triton_sample_3 import rotary

HERE = Path(__file__).parent
GUARD = 8192


def reference_group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    """Spell out a missing weight, which PyTorch's backward pass needs beside a bias."""
    weight = x.new_ones(x.shape[1]) if weight is None else weight
    return functional.group_norm(x.contiguous(), groups, weight, bias, eps)


REFERENCES = {
    "log_softmax": torch.log_softmax,
    "group_norm": reference_group_norm,
    "bmm": torch.bmm,
    "mean": torch.mean,
    "attention": functional.scaled_dot_product_attention,
    "rotary": rotary.reference,
}


def new_empty(like, shape, dtype=None, device=None):
    """Stand in for Tensor.new_empty: all NaN, and with room after it for stray writes."""
    out = torch.empty(shape, dtype=dtype or like.dtype, device=device)
    if not out.numel():
        return out
    padded = torch.full((out.numel() + GUARD,), math.nan, dtype=out.dtype)
    return out.set_(padded.untyped_storage(), 0, out.shape)


def fenced(t):
    """Copy `t` to the start of a larger allocation that holds NaN."""
    return new_empty(t, t.shape).copy_(t)


def far_apart(t):
    """Copy three rows to a sparse file, 2**30 elements apart, with room for offsets that wrap."""
    size = (2**32 + GUARD) * t.element_size()
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        flat = torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=t.dtype)
    return flat.as_strided(t.shape, (2**30, 1), 2**31).copy_(t)


def masked(t, count):
    t[..., :count] = -math.inf
    return t


def r(*shape):
    return torch.randn(shape)


def qkv(n_q, n_k, e=16):
    return r(1, 2, n_q, e), r(1, 2, n_k, e), r(1, 2, n_k, e)


def rope(b, t, h, d, pairs):
    angles = r(32, pairs)
    return r(b, t, h, d), angles.cos(), angles.sin(), torch.randint(32, (b, t))


def call(*args, grads=(), tol=None, **kwargs):
    """Describe a call. `grads` go back from the results to the floating-point arguments."""
    tol = tol or (1e-2 if args[0].dtype == torch.float16 else 1e-4)
    return SimpleNamespace(args=args, kwargs=kwargs, grads=grads, tol=tol)


WITNESSES = {
    "log-softmax-padding-counts-as-zero": lambda: call(r(4, 37), 1),
    "log-softmax-masked-first-block": lambda: call(masked(r(2, 2100), 2050), 1),
    "log-softmax-sum-not-rescaled": lambda: call(r(8, 4096), 1),
    "log-softmax-row-offset-in-int32": lambda: call(far_apart(r(3, 64).half()), 1),
    "log-softmax-backward-strided-gradient": lambda: call(r(8, 16), 1, grads=[r(16, 8).t()]),
    "log-softmax-backward-overwrites-result": lambda: call(r(4, 16), 1, grads=[r(4, 16)]),
    "log-softmax-grid-drops-last-lanes": lambda: call(r(8, 40), 0),
    "group-norm-one-pass-variance": lambda: call(r(2, 4, 64) + 2000, 2, tol=5e-3),
    "group-norm-padding-in-variance": lambda: call(r(2, 4, 20) + 1, 2),
    "group-norm-channels-last-read-as-contiguous": lambda: call(r(2, 5, 5, 4).permute(0, 3, 1, 2), 2),
    "group-norm-channel-from-block-offset": lambda: call(r(1, 4, 32, 32), 2, r(4), r(4)),
    "group-norm-bias-needs-weight": lambda: call(r(2, 4, 8), 2, None, r(4)),
    "group-norm-backward-weight-of-first-group": lambda: call(r(2, 4, 8), 2, r(4), r(4), grads=[r(2, 4, 8)]),
    "group-norm-bias-gradient-of-last-block": lambda: call(
        r(1, 2, 40, 40), 1, r(2), r(2), grads=[r(1, 2, 40, 40)]
    ),
    "bmm-split-output-not-zeroed": lambda: call(r(1, 8, 512), r(1, 512, 8)),
    "bmm-split-drops-remainder": lambda: call(r(1, 8, 600), r(1, 600, 8)),
    "bmm-last-group-not-clamped": lambda: call(r(1, 160, 32), r(1, 32, 64)),
    "bmm-batch-stride-from-shape": lambda: call(r(2, 8, 16), r(2, 32, 8)[:, :16]),
    "bmm-depth-mask-on-one-side": lambda: call(r(2, 8, 20), fenced(r(2, 20, 8))),
    "bmm-accumulates-in-input-dtype": lambda: call(
        r(1, 8, 65536).sign().abs().half(), (r(1, 65536, 8) * 0.01 + 0.63).half(), tol=1.5e-3
    ),
    "bmm-empty-depth-unwritten": lambda: call(r(2, 4, 0), r(2, 0, 4)),
    "mean-partial-sums-in-half": lambda: call((r(2, 2048) + 100).half(), 1),
    "mean-parts-overlap": lambda: call(r(2, 1500) + 1, 1),
    "mean-capped-parts-keep-share": lambda: call(r(2, 20000) + 1, 1),
    "mean-finish-reads-padded-parts": lambda: call(r(2, 3072), 1),
    "mean-inner-stride-taken-as-one": lambda: call(r(8, 6).t(), 0),
    "mean-keepdim-squeezes-all": lambda: call(r(1, 4, 8), 2),
    "mean-backward-assumes-last-dim": lambda: call(r(3, 4, 5), 1, grads=[r(3, 5)]),
    "attention-causal-loop-ends-early": lambda: call(*qkv(64, 64), is_causal=True),
    "attention-causal-aligned-bottom-right": lambda: call(*qkv(8, 20), is_causal=True),
    "attention-scale-from-padded-head": lambda: call(*qkv(8, 8, 40)),
    "attention-backward-default-scale": lambda: call(*qkv(8, 8), scale=0.5, grads=[r(1, 2, 8, 16)]),
    "attention-backward-keys-from-query-length": lambda: call(*qkv(8, 70), grads=[r(1, 2, 8, 16)]),
    "attention-backward-causal-start-mixes-blocks": lambda: call(
        *qkv(64, 64), is_causal=True, grads=[r(1, 2, 64, 16)]
    ),
    "attention-maximum-starts-at-zero": lambda: call(
        r(1, 2, 8, 16) + 6, r(1, 2, 8, 16) - 6, r(1, 2, 8, 16), tol=1e-3
    ),
    "rotary-positions-of-first-sample": lambda: call(*rope(2, 4, 2, 16, 8)),
    "rotary-shared-positions-not-broadcast": lambda: call(
        *rope(2, 4, 2, 16, 8)[:3], torch.arange(8).view(2, 4)[:1]
    ),
    "rotary-table-stride-from-block": lambda: call(*rope(2, 4, 2, 24, 12)[:3], torch.arange(8).view(2, 4)),
    "rotary-backward-turns-forward": lambda: call(*rope(2, 4, 2, 16, 8), grads=[r(2, 4, 2, 16)]),
    "rotary-unrotated-features-cut-short": lambda: call(*rope(2, 4, 2, 64, 8)),
    "rotary-output-keeps-input-layout": lambda: call(
        r(2, 3, 4, 16).transpose(1, 2), *rope(2, 4, 3, 16, 8)[1:]
    ),
    "rotary-backward-in-place": lambda: call(*rope(2, 4, 2, 16, 8), grads=[r(2, 4, 2, 16)]),
}


def sweep(dtype, strided):
    """Yield kernel names with calls that cover their domains."""

    def t(*shape):
        if strided and shape:
            return r(*shape[::-1], 2).to(dtype)[..., 0].permute(*reversed(range(len(shape))))
        return r(*shape).to(dtype)

    for shape in (1,), (4, 0), (17000,), (140, 37), (3, 1, 5):
        for dim in range(-1, len(shape)):
            if shape != (140, 37) or dim == 0:
                yield "log_softmax", call(t(*shape), dim, grads=[t(*shape)])
            keepdim = dim < 0
            reduced = torch.empty(shape).sum(dim, keepdim).shape
            yield "mean", call(t(*shape) + 1, dim, keepdim, grads=[t(*reduced)])
    yield "log_softmax", call(masked(t(2, 2100), 2050), 1, grads=[t(2, 2100)])
    for shape, groups in ((0, 4, 3), 2), ((3, 10), 2), ((2, 6, 5, 7), 3), ((1, 2, 1100), 1):
        c = shape[1]
        for affine in (t(c), t(c)), (None, t(c)), (t(c), None), (None, None):
            yield "group_norm", call(t(*shape), groups, *affine, eps=0.01, grads=[t(*shape)])
    for b, m, k, n in (
        (0, 2, 3, 4),
        (2, 3, 0, 4),
        (2, 0, 3, 4),
        (1, 1, 1, 1),
        (2, 5, 530, 7),
        (1, 150, 33, 40),
    ):
        yield "bmm", call(t(b, m, k), t(b, k, n), grads=[t(b, m, n)])
    for (n_q, n_k, e, scale), causal in itertools.product(
        [(0, 3, 8, None), (1, 70, 1, 0.0), (70, 20, 40, -0.2), (70, 100, 128, None)], [False, True]
    ):
        tensors = t(2, 2, n_q, e), t(2, 2, n_k, e), t(2, 2, n_k, e)
        yield "attention", call(*tensors, is_causal=causal, scale=scale, grads=[t(2, 2, n_q, e)])
    for shape, pairs in ((0, 2, 2, 4), 2), ((2, 3, 9, 24), 12), ((2, 2, 1, 65), 5), ((1, 1, 2, 512), 1):
        for positions in torch.randint(9, shape[:2]), torch.randint(9, (1, shape[1])).int():
            yield "rotary", call(t(*shape), t(9, pairs), t(9, pairs), positions, grads=[t(*shape)])


def is_float(a):
    return torch.is_tensor(a) and a.is_floating_point()


def observe(function, case, convert):
    """Return all that a caller can see afterwards: results, gradients and inputs."""
    args = [convert(a).detach() if is_float(a) else a for a in case.args]
    tensors = [a for a in args if is_float(a)]
    grads = [convert(g) for g in case.grads]
    leaves = [t.requires_grad_() for t in tensors if grads]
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
    return getattr(importlib.import_module(f"triton_sample_3.{kernel}"), kernel)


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
            own = error(kernel, REFERENCES[kernel], witness(name))
            bad = error(kernel, broken(entry, directory), witness(name))
            ok = good <= case.tol / 2 and bad > max(2 * case.tol, 10 * own)
            failures += not ok
            errors = f"correct {good:.1e}  PyTorch {own:.1e}  broken {bad:.1e}"
            print(f"{'ok' if ok else 'FAILED':6} {name:48} {errors}")
    print(f"{calls} calls of correct kernels, {len(entries)} broken versions, {failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
