"""The convolution kernels. The gradients of an input and of a weight are convolutions too."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import Array, Expected, Shape, bounds, dtypes, exact, finite_part, oracle, within
from torchstone.operators.spatial.convolution_kernel_calls import SIGNATURES
from torchstone.operators.spatial.convolution_oracles import (
    convolution,
    convolved,
    correlate,
    transposed_convolution,
    unfold,
)
from torchstone.operators.spatial.geometry import OUTSIDE, per_dim, sliding, taps_of
from torchstone.operators.spatial.scattering import gathered, to_places


class _Geometry:
    """The arguments of any of the kernels, in the same terms."""

    def __init__(self, name: str, x: Array, weight: Array, arguments: tuple[Any, ...]) -> None:
        given = dict(zip(SIGNATURES[name], arguments, strict=True))
        self.kernel = weight.shape[2:]
        self.stride, self.padding, self.dilation, self.extra = (
            per_dim(given.get(key, default), len(self.kernel))
            for key, default in (("stride", 1), ("padding", 0), ("dilation", 1), ("output_padding", 0))
        )
        self.transposed = given.get("transposed", "output_padding" in given)
        self.groups = given.get("groups", x.shape[1] if "depthwise" in name else 1)
        self.bias, self.mask = given.get("bias"), given.get("mask", ())

    def unread(self, image: Shape, result: Shape) -> Shape:
        """How far each dimension of the padded `image` goes on after the last window."""
        rows = zip(image[2:], result[2:], self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return tuple(n + 2 * p - (count - 1) * s - (k - 1) * d - 1 for n, count, k, s, p, d in rows)

    def correlation(self, image: Shape, result: Shape, stride: Shape, dilation: Shape) -> Any:
        pads = [(pad, pad - n) for pad, n in zip(self.padding, self.unread(image, result), strict=True)]
        ones = (1,) * len(pads)
        return partial(
            correlate, spread=ones, pads=pads, stride=stride, dilation=dilation, groups=self.groups
        )


def forward(name: str, x: Array, weight: Array, *arguments: Any) -> Expected:
    g = _Geometry(name, x, weight, arguments)
    if g.transposed:
        return transposed_convolution(x, weight, g.bias, g.stride, g.padding, g.extra, g.groups, g.dilation)
    return convolution(x, weight, g.bias, g.stride, g.padding, g.dilation, g.groups)


def _of_input(gradient: Array, x: Array, weight: Array, g: _Geometry) -> Expected:
    if not g.transposed:
        extra = g.unread(x.shape, gradient.shape)
        return transposed_convolution(
            gradient, weight, None, g.stride, g.padding, extra, g.groups, g.dilation
        )
    convolve = g.correlation(gradient.shape, x.shape, g.stride, g.dilation)
    return convolved(gradient, weight.data, None, convolve, g.stride + g.dilation, scatters=0)


def _of_weight(gradient: Array, x: Array, weight: Array, g: _Geometry) -> Expected:
    """Samples and channels change roles, as do stride and dilation. Each sample's sum may be stored."""
    image, result = (gradient, x) if g.transposed else (x, gradient)
    if not (batch := len(x.data)):
        return exact(np.zeros(weight.shape), x.dtype, signed_zeros=False)
    plane = image.shape[2:]
    samples = (
        image.data.reshape(batch, g.groups, -1, *plane).swapaxes(0, 2).reshape(-1, g.groups * batch, *plane)
    )
    expected = convolved(
        Array(samples, x.dtype),
        result.data.swapaxes(0, 1),
        None,
        g.correlation(image.shape, result.shape, g.dilation, g.stride),
        g.stride + g.dilation,
        scatters=batch - 1,
        kernel=g.kernel,
    )
    arrays: dict[str, Any] = {
        key: np.broadcast_to(y, expected.shape).swapaxes(0, 1)
        for key, y in vars(expected).items()
        if isinstance(y, np.ndarray)
    }
    return replace(expected, **arrays)


def _of_bias(gradient: Array) -> Expected:
    """Each sample's sum, perhaps a product with ones, may be stored and then added in the result's dtype."""
    dtype, data = gradient.dtype, gradient.data.swapaxes(0, 1)
    inner = tuple(range(1, data.ndim))
    finite = finite_part(data)
    magnitude = np.abs(finite).sum(axis=inner)
    error = bounds.sum_error(magnitude, math.prod(data.shape[1:]), dtype, step=bounds.quantum(finite))
    if cut := bounds.tf32_error(dtype) / 2:
        error = error + cut * bounds.factor_sizes(finite, dtype).sum(axis=inner)
    if dtype in dtypes.HALVES and (batch := data.shape[1]) > 1:
        sums = np.abs(finite.sum(axis=inner[1:])).sum(axis=1)
        error = error + np.expm1(batch * bounds.store_error(dtype)) * (sums + error)
    return within(data.sum(axis=inner), dtype, error, "a sum in any order, stored after each sample")


def backward(name: str, gradient: Array, x: Array, weight: Array, *arguments: Any) -> tuple[Any, ...]:
    g = _Geometry(name, x, weight, arguments)
    return (
        _of_input(gradient, x, weight, g) if g.mask[0] else None,
        _of_weight(gradient, x, weight, g) if g.mask[1] else None,
        _of_bias(gradient) if g.mask[2] else None,
    )


@oracle("aten.col2im")
def col2im(x: Array, plane: Shape, kernel: Shape, dilation: Shape, padding: Shape, stride: Shape) -> Expected:
    taps = taps_of(sliding(plane, kernel, stride, padding, dilation))
    taps, size = taps.reshape(-1, taps.shape[-1]).T.ravel(), math.prod(plane)
    planes = (*x.shape[:-2], x.shape[-2] // math.prod(kernel))
    inside = taps != OUTSIDE
    places = np.arange(math.prod(planes))[:, None] * size + taps[inside]
    terms = x.data.reshape(len(places), len(taps))[:, inside]
    return gathered(to_places(places.ravel(), (*planes, *plane)), terms, x.dtype)


oracle("aten.im2col")(unfold)
for _name in SIGNATURES:
    oracle(f"aten.{_name}")(partial(backward if "_backward" in _name else forward, _name))
