"""Faults of sparse, nested, quantized and 8-bit tensors. Those that `sim` cannot carry are the CPU's."""

from functools import partial

import torch

from faults.effects import changes, reads, using
from faults.kit import *
from faults.registry import declare


def on_cpu(kind, name, key, kernels, when, effect, witness, *hints):
    declare(kind, name, kernels, when, effect, witness, suite="kinds", device="cpu", key=key, hints=hints)


def coo(indices, values, shape):
    return torch.sparse_coo_tensor(torch.tensor(indices), torch.tensor(values), shape)


def last_wins(k):
    dense = torch.zeros(k.self.shape, dtype=k.type)
    dense[tuple(k.self._indices())] = k.self._values()
    return dense.to_sparse(k.self.sparse_dim())


def keys_of_32_bits(k):
    (rows, columns), width = k.self._indices(), k.self.size(1)
    keys = (rows * width + columns) % 2**32
    return k.run(
        self=torch.sparse_coo_tensor(
            torch.stack([keys // width, keys % width]), k.self._values(), k.self.shape
        )
    )


def each_entry(k):
    return torch.sparse_coo_tensor(k.self._indices(), k.self._values().abs(), k.self.shape)


def one_warp(x):
    places = torch.arange(x._nnz()) - x.crow_indices()[:-1].repeat_interleave(x.crow_indices().diff())
    return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), x.values() * (places < 32), x.shape)


def blocks_by_columns(k):
    result = k.run()
    result.values().copy_(result.values().mT.clone())
    return result


def tail_unwritten(starts, k):
    return torch.where(torch.arange(len(starts)) > k.self[-1] + 1, 0, starts)


twice = partial(coo, [[1, 1]], [2.0, -3.0], [3])
fault = partial(on_cpu, "sparse")
fault(
    "coalesce-keeps-the-last",
    "SparseCPU",
    "_coalesce.default",
    lambda k: k.self.numel() < 2**20,
    last_wins,
    lambda: twice().coalesce().values(),
    "sparse-duplicates",
)
fault(
    "coalesce-keys-of-32-bits",
    "SparseCPU",
    "_coalesce.default",
    lambda k: k.self.sparse_dim() == 2 and k.self.numel() > 2**32,
    keys_of_32_bits,
    lambda: coo([[0, 2**16], [0, 0]], [1.0, 2.0], [2**17, 2**16]).coalesce().values(),
    "sparse-duplicates",
)
fault(
    "abs-before-coalescing",
    "SparseCPU",
    "abs.default",
    None,
    each_entry,
    lambda: twice().abs().to_dense(),
    "sparse-duplicates",
)
fault(
    "add-ignores-alpha",
    "SparseCPU",
    "add.Tensor",
    lambda k: k.self.is_sparse,
    using(alpha=1),
    lambda: twice().add(twice(), alpha=2).to_dense(),
    "sparse-arithmetic",
)
fault(
    "mv-one-warp-to-a-row",
    "SparseCsrCPU",
    "addmv.out",
    lambda k: k.mat.layout == torch.sparse_csr,
    reads("mat", one_warp),
    lambda: torch.ones(2, 40).to_sparse_csr().mv(torch.ones(40)),
    "sparse-products",
)
fault(
    "blocks-by-columns",
    "CPU",
    "_to_sparse_bsr.default",
    None,
    blocks_by_columns,
    lambda: torch.randn(2, 2).to_sparse_bsr((2, 2)).values(),
    "sparse-conversions",
    "bsr",
)
fault(
    "last-empty-rows",
    "CPU",
    "_convert_indices_from_coo_to_csr.default",
    lambda k: k.self.numel(),
    changes(tail_unwritten),
    lambda: torch.tensor([[1.0], [0.0]]).to_sparse_csr().crow_indices(),
    "sparse-conversions",
)


def ragged(layout, device="cpu"):
    return torch.nested.nested_tensor([torch.randn(1, 2), torch.randn(3, 2)], layout=layout, device=device)


def with_padding(k):
    padded = k.self.to_padded_tensor(0.0).softmax(k.dim)
    return torch.nested.as_nested_tensor([y[: len(x)] for x, y in zip(k.self.unbind(), padded, strict=True)])


fault = partial(declare, "nested", suite="kinds")
fault(
    "jagged-padding-is-zero",
    "_jagged_to_padded_dense_forward",
    None,
    using(padding_value=0.0),
    lambda: ragged(torch.jagged, "sim").to_padded_tensor(5.0),
    hints=("jagged",),
)
fault(
    "jagged-rows-past-64",
    "_padded_dense_to_jagged_forward",
    lambda k: k.dense.size(1) > 64,
    reads("dense", lambda x: x * (torch.arange(x.size(1)) < 64).view(-1, *[1] * (x.ndim - 2))),
    lambda: torch.nested.nested_tensor([t(70, 2)], layout=torch.jagged).softmax(1).values(),
    hints=("jagged",),
)
fault = partial(on_cpu, "nested")
fault(
    "output-size-ignored",
    "NestedTensorCPU",
    "to_padded_tensor.default",
    None,
    using(output_size=None),
    lambda: ragged(torch.strided).to_padded_tensor(0.0, (2, 4, 2)),
    "strided",
    "nested-structure",
)
fault(
    "softmax-counts-padding",
    "NestedTensorCPU",
    "_softmax.default",
    lambda k: k.dim == 1,
    with_padding,
    lambda: ragged(torch.strided).softmax(1).unbind(),
    "strided",
    "nested-operators",
)


def levels(values):
    return torch.quantize_per_tensor(torch.tensor(values), 1.0, 0, torch.qint8).int_repr()


def wraps(k):
    values = ((k.self / k.scale).round().long() + k.zero_point).to(i8)
    return torch._make_per_tensor_quantized_tensor(values, k.scale, k.zero_point)


def by_channel(x):
    return torch.quantize_per_channel(
        x, torch.tensor([1.0, 0.5]).double(), torch.tensor([0, 4]), 1, torch.qint8
    )


fault = partial(on_cpu, "quantized")
fault(
    "halves-away-from-zero",
    "CPU",
    "quantize_per_tensor.default",
    None,
    using(self=lambda k: (k.self / k.scale + k.self.sign() / 2).trunc() * k.scale),
    lambda: levels([0.5, 2.5]),
    "quantized-per-tensor",
)
fault(
    "int8-wraps",
    "CPU",
    "quantize_per_tensor.default",
    lambda k: k.type == f32 and "qint8" in str(k.dtype),
    wraps,
    lambda: levels([200.0]),
    "quantized-per-tensor",
)
fault(
    "channels-last-read-as-contiguous",
    "CPU",
    "quantize_per_channel.default",
    lambda k: is_last(k.self),
    reads("self", lambda x: x.permute(0, 2, 3, 1).reshape(x.shape)),
    lambda: by_channel(last(9 * torch.randn(1, 2, 3, 3))).int_repr(),
    "quantized-per-channel",
)
fault(
    "fake-gradient-unmasked",
    "CPU",
    "fake_quantize_per_channel_affine_cachemask.default",
    None,
    changes(lambda mask, k: torch.ones_like(mask), 1),
    lambda: torch.autograd.functional.jacobian(
        lambda x: torch.fake_quantize_per_channel_affine(
            x, torch.ones(1), torch.zeros(1, dtype=i32), 0, 0, 7
        ),
        torch.tensor([9.0]),
    ),
    "fake-quantization",
    "per-channel",
)

e4m3, e5m2, e4m3uz = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz


def cast(name, source, target, change, values):
    declare(
        "float8",
        name,
        "copy_.default",
        lambda k: (k.src.dtype, k.self.dtype) == (source, target),
        reads("src", change),
        lambda: v(values).to(source).to(target),
        suite="kinds",
        hints=("float8-rounding" if source.itemsize > 1 else "float8-values",),
    )


cast("half-is-truncated", f16, e5m2, lambda x: (x.view(i16) & -256).view(f16), [1.2])
cast("rounded-twice", f32, e4m3, lambda x: x.to(bf16), [1.0626])
cast("nan-is-clamped", bf16, e4m3, lambda x: x.nan_to_num(448), [NAN])
cast("subnormals-read-as-zero", e4m3, f32, lambda x: x.double() * (x.double().abs() >= 2**-6), [2**-8])
cast("bias-of-the-other-format", e4m3uz, f16, lambda x: x.view(e4m3), [1.0])
