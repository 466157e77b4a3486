"""For each broken version, one valid call on which it is wrong and the correct kernel is right.

Run `TRITON_INTERPRET=1 python -m triton_sample.witnesses [NAME ...]`. An error is the largest
difference from PyTorch in float64, relative to the largest expected magnitude. The correct kernel
must stay within half the tolerance and the broken one must exceed twice the tolerance.
"""

import importlib
import importlib.util
import math
import sys
import tempfile
import warnings
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.nn import functional

from triton_sample import broken_versions, rotary, swiglu, write_broken

REFERENCES = {
    "softmax": lambda x, dim=-1: torch.softmax(x, dim),
    "layer_norm": functional.layer_norm,
    "matmul": torch.mm,
    "attention": functional.scaled_dot_product_attention,
    "swiglu": swiglu.reference,
    "rotary": rotary.reference,
}
GUARD = 4096


@contextmanager
def guarded():
    """Fill each `new_empty` tensor with NaN and follow it with a band that shows stray writes."""
    bands = []

    def new_empty(like, shape, dtype=None, device=None):
        out = torch.empty(shape, dtype=dtype or like.dtype, device=device)
        if not out.numel():
            return out
        padded = torch.full((out.numel() + GUARD,), math.nan, dtype=out.dtype)
        bands.append(padded[out.numel() :])
        return out.set_(padded.untyped_storage(), 0, out.shape)

    with mock.patch.object(torch.Tensor, "new_empty", new_empty):
        yield bands


def r(*shape):
    return torch.randn(shape)


def qkv(n_q, n_k, e=16):
    return r(1, 2, n_q, e), r(1, 2, n_k, e), r(1, 2, n_k, e)


def tables(length, half):
    angles = r(length, half)
    return angles.cos(), angles.sin()


def call(*args, grad=None, wrt=None, again=False, tol=None, **kwargs):
    """Describe a call.

    `grad` is an output gradient to send back to the arguments at positions `wrt`. With `again`, the
    last argument is then negated in place and the call repeated.
    """
    tol = tol or (1e-2 if args[0].dtype == torch.float16 else 1e-4)
    return SimpleNamespace(args=args, kwargs=kwargs, grad=grad, wrt=wrt, again=again, tol=tol)


WITNESSES = {
    "softmax-pads-with-zero": lambda: call(r(3, 37)),
    "softmax-max-starts-at-zero": lambda: call(r(3, 32) - 200),
    "softmax-no-max-subtraction": lambda: call(r(3, 32) + 100),
    "softmax-sum-not-rescaled": lambda: call(r(2, 2048) + torch.linspace(0, 4, 2048)),
    "softmax-masked-first-block": lambda: call(torch.cat((torch.full((2, 1024), -torch.inf), r(2, 40)), 1)),
    "softmax-unit-column-stride": lambda: call(r(8, 16), dim=0),
    "softmax-dim-not-restored": lambda: call(r(4, 4, 4), dim=0),
    "softmax-epsilon-in-denominator": lambda: call(r(4, 16) * 5, tol=2e-5),
    "softmax-backward-keeps-last-block": lambda: call(r(2, 1100) * 4, grad=r(2, 1100) + 1),
    "softmax-backward-assumes-contiguous": lambda: call(r(8, 16), grad=r(16, 8).t()),
    "softmax-backward-overwrites-output": lambda: call(r(4, 16), grad=r(4, 16)),
    "layer-norm-padding-in-variance": lambda: call(r(4, 40) + 2, (40,)),
    "layer-norm-one-pass-variance": lambda: call(r(4, 64) + 3000, (64,), tol=5e-3),
    "layer-norm-eps-outside-root": lambda: call(r(4, 64) * 1e-3, (64,)),
    "layer-norm-unbiased-variance": lambda: call(r(4, 8), (8,)),
    "layer-norm-eps-not-passed": lambda: call(r(4, 64), (64,), eps=0.1),
    "layer-norm-squares-in-input-dtype": lambda: call((r(4, 64) * 200).half(), (64,)),
    "layer-norm-bias-needs-weight": lambda: call(r(4, 16), (16,), None, r(16)),
    "layer-norm-strided-weight": lambda: call(r(4, 16), (16,), r(32)[::2], r(16)),
    "layer-norm-backward-drops-rows": lambda: call(r(45, 16), (16,), r(16), r(16), grad=r(45, 16)),
    "layer-norm-weight-grad-last-row": lambda: call(r(64, 16), (16,), r(16), r(16), grad=r(64, 16)),
    "layer-norm-backward-divides-by-block": lambda: call(r(4, 20), (20,), grad=r(4, 20) + 1),
    "layer-norm-backward-row-stride": lambda: call(r(4, 32)[:, :16], (16,), grad=r(4, 16)),
    "layer-norm-mean-saved-in-input-dtype": lambda: call(
        (r(8, 16) + 1000).half(), (16,), r(16).half(), grad=r(8, 16).half()
    ),
    "matmul-drops-depth-tail": lambda: call(r(16, 40), r(40, 16)),
    "matmul-accumulates-in-output-dtype": lambda: call(
        r(8, 16384).abs().half(), r(16384, 8).abs().half(), tol=1.5e-3
    ),
    "matmul-tf32-operands": lambda: call(r(32, 64), r(64, 32)),
    "matmul-short-last-group": lambda: call(r(300, 8), r(8, 100)),
    "matmul-stores-past-last-row": lambda: call(r(60, 16), r(16, 8)),
    "matmul-empty-depth-uninitialised": lambda: call(r(8, 0), r(0, 8)),
    "matmul-guesses-leading-dimension": lambda: call(r(8, 32)[:, :16], r(16, 8)),
    "matmul-weight-cached-by-address": lambda: call(r(8, 16), r(16, 8), again=True),
    "matmul-backward-wrong-flag": lambda: call(r(8, 16), r(16, 8), grad=r(8, 8), wrt=(1,)),
    "matmul-backward-in-half": lambda: call(r(8, 16), r(16, 8), grad=r(8, 8) * 1e-7),
    "attention-padded-keys-visible": lambda: call(*qkv(8, 20)),
    "attention-causal-sees-next-key": lambda: call(*qkv(16, 16), is_causal=True),
    "attention-causal-bottom-right": lambda: call(*qkv(8, 24), is_causal=True),
    "attention-causal-stops-early": lambda: call(*qkv(64, 64), is_causal=True),
    "attention-causal-local-rows": lambda: call(*qkv(80, 80), is_causal=True),
    "attention-accumulator-not-rescaled": lambda: call(*qkv(16, 64)),
    "attention-block-max-only": lambda: call(*qkv(16, 64), scale=30.0, tol=1e-3),
    "attention-finite-mask-value": lambda: call(
        r(1, 1, 8, 16).abs() * 100, r(1, 1, 8, 16).abs() * -100, r(1, 1, 8, 16)
    ),
    "attention-scale-from-padded-head": lambda: call(*qkv(8, 32, e=40)),
    "attention-zero-scale-ignored": lambda: call(*qkv(8, 32), scale=0.0),
    "attention-values-use-key-strides": lambda: call(
        r(1, 2, 8, 16), r(1, 2, 8, 16), r(1, 8, 2, 16).transpose(1, 2)
    ),
    "attention-value-width-from-query": lambda: call(r(1, 2, 8, 16), r(1, 2, 8, 16), r(1, 2, 8, 32)),
    "attention-probabilities-in-half": lambda: call(*qkv(32, 32), tol=2e-5),
    "attention-scores-in-input-dtype": lambda: call(*((t * 100).half() for t in qkv(16, 32, e=64))),
    "swiglu-sigmoid-overflows": lambda: call(r(4, 64) * 100, r(4, 64)),
    "swiglu-gate-clamped": lambda: call(r(4, 64) - 20, r(4, 64)),
    "swiglu-grid-capped": lambda: call(r(70, 1024), r(70, 1024)),
    "swiglu-stores-one-past-end": lambda: call(r(3, 50), r(3, 50)),
    "swiglu-up-assumed-contiguous": lambda: call(r(4, 64), r(4, 128)[:, :64]),
    "swiglu-backward-overwrites-inputs": lambda: call(r(4, 64), r(4, 64), grad=r(4, 64)),
    "swiglu-backward-drops-tail": lambda: call(r(3, 500), r(3, 500), grad=r(3, 500)),
    "swiglu-backward-missing-term": lambda: call(r(4, 64), r(4, 64), grad=r(4, 64)),
    "swiglu-output-reused-by-shape": lambda: call(r(4, 64), r(4, 64), again=True),
    "rotary-backward-same-direction": lambda: call(r(1, 2, 8, 16), *tables(8, 8), grad=r(1, 2, 8, 16)),
    "rotary-positions-restart-each-block": lambda: call(r(1, 2, 40, 16), *tables(40, 8)),
    "rotary-half-block-rounded-down": lambda: call(r(1, 2, 8, 24), *tables(8, 12)),
    "rotary-batch-and-heads-merged": lambda: call(r(2, 4, 8, 16)[:, :2], *tables(8, 8)),
    "rotary-tables-assumed-contiguous": lambda: call(r(1, 2, 8, 16), *(t[:, :8] for t in tables(8, 16))),
    "rotary-output-keeps-input-layout": lambda: call(r(2, 8, 3, 16).transpose(1, 2), *tables(8, 8)),
    "rotary-tables-cached-by-shape": lambda: call(r(1, 2, 8, 16), *tables(8, 8), again=True),
    "rotary-cosine-in-half": lambda: call(r(1, 2, 16, 32), *tables(16, 16), tol=2e-5),
    "rotary-rotates-in-place": lambda: call(r(1, 2, 8, 16), *tables(8, 8)),
}


def observe(kernel, function, case, convert):
    """Return all that a caller can see afterwards: results, gradients and inputs."""
    args = [convert(a) if torch.is_tensor(a) else a for a in case.args]
    tensors = [a for a in args if torch.is_tensor(a)]
    leaves = []
    if case.grad is not None:
        wrt = case.wrt or ((0,) if kernel == "rotary" else None)
        leaves = [t.requires_grad_() for t in ([args[i] for i in wrt] if wrt else tensors)]
    seen = [function(*args, **case.kwargs)]
    if leaves:
        seen += torch.autograd.grad(seen[0], leaves, convert(case.grad), materialize_grads=True)
    if case.again:
        tensors[-1].neg_()
        seen.append(function(*args, **case.kwargs))
    return [t.detach() for t in seen + tensors]


def error(kernel, function, make):
    """Return the error of `function` on the call that `make` builds, and the call's tolerance."""
    torch.manual_seed(0)
    case = make()
    expected = observe(kernel, REFERENCES[kernel], case, torch.Tensor.double)
    with guarded() as bands:
        actual = observe(kernel, function, case, lambda t: t)
    worst = 0.0 if all(band.isnan().all() for band in bands) else math.inf
    for got, want in zip(actual, expected, strict=True):
        if got.shape != want.shape:
            return math.inf, case.tol
        if want.numel():
            gap = torch.where(got == want, 0.0, (got - want).abs()).max()
            size = want.nan_to_num(neginf=0.0).abs().max().clamp_min(1e-30)
            worst = max(worst, (gap / size).nan_to_num(math.inf, math.inf).item())
    return worst, case.tol


def main(names):
    warnings.simplefilter("ignore", RuntimeWarning)
    entries = broken_versions()
    names = names or list(entries)
    proved = 0
    with tempfile.TemporaryDirectory() as directory:
        for name in names:
            kernel = entries[name]["kernel"]
            path = write_broken(name, directory)
            spec = importlib.util.spec_from_file_location(path.stem, path)
            broken = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(broken)
            correct = importlib.import_module(f"triton_sample.{kernel}")
            good, tol = error(kernel, getattr(correct, kernel), WITNESSES[name])
            bad, _ = error(kernel, getattr(broken, kernel), WITNESSES[name])
            ok = good <= tol / 2 and bad > 2 * tol
            proved += ok
            print(f"{'ok' if ok else 'FAILED':6} {name:40} correct {good:.1e}  broken {bad:.1e}")
    print(f"{proved} of {len(names)} proved")
    return int(proved != len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
