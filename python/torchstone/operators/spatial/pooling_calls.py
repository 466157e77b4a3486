"""Average and max pooling over sliding, adaptive and fractional windows."""

import math

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    dtypes,
    extra_calls,
    layouts,
    leave_out,
    with_special_values,
)
from torchstone.operators.spatial.spatial_family import (
    PLANES,
    Options,
    Spatial,
    gradient_error,
    pick,
    random_ints,
    size_series,
)

#: Planes small enough for bfloat16 to give each element its own value.
_PLANES = PLANES | {3: (5, 6, 7)}
_NO_TAPS = "dilated windows that step over the whole plane"
_WIDE_PLANES = "planes wider than 31 in bfloat16, 255 in float16, and otherwise 4097"


class Pooling(Spatial):
    def __init__(self, rank: int, reduction: str) -> None:
        super().__init__(rank)
        self.is_max, self.plane = reduction == "max", _PLANES[rank]

    def traits(self) -> Traits:
        error = gradient_error("of_maxima" if self.is_max else "of_means")
        return Traits(keeps_format=self.rank == 2, gradient_error=error)

    def windows(self, plane: Shape) -> dict[str, Options]:
        """Geometries that suit any plane of at least three elements each way, the most general first."""
        raise NotImplementedError

    def one_window(self, plane: Shape) -> Options | None:
        return None

    def call(self, draw: Draw, label: str, x: Array, options: Options, *, indices: bool = True) -> Call:
        if self.is_max and indices:
            options = options | {"return_indices": True}
        return Call(label, x, **self.for_rank(options))

    def distinct(self, shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
        """No two elements of a plane are equal, so each maximum has one index and one gradient."""
        count = math.prod(shape[2:])
        order, jitter = draw.rng("distinct", shape).random((2, math.prod(shape[:2]), count))
        whole = np.argsort(order, kind="stable") - count // 2
        values = (whole + 0.4 * jitter) / 32 if dtype.is_floating_point else whole
        return array(values.reshape(shape), dtype, broadcastable=True)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index, (label, options) in enumerate(self.windows(self.plane).items()):
            x = self.distinct((2, 3, *self.plane), dtype, draw)
            yield self.call(draw, label, x, options, indices=index != 1)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        # 19 channels fill a vector and leave a tail, in the kernels for channels-last.
        shape = (1, 19, *{1: (11,), 2: (4, 5), 3: (3, 4, 5)}[self.rank])
        general, *_, final = self.windows(shape[2:]).values()
        x = draw.ordinary(shape, dtype)
        inputs = {"ties": draw.integers(shape, dtype, 0, 1)}
        if dtype.is_signed:
            inputs["negative"] = draw.ordinary(shape, dtype, -100, -1)
        if dtype.is_floating_point:
            inputs["minus-inf"] = x.with_values(np.where(x.data < 3, -np.inf, x.data))
            inputs["lowest"] = x.with_values(np.full(shape, -dtypes.format_of(dtype).max))
            inputs["close"] = x.with_values(1 + np.rint(x.data) * dtypes.format_of(dtype).eps)
        elif self.is_max:
            least, most = dtypes.range_of(dtype)
            inputs["lowest"] = x.with_values(np.full(shape, least))
            inputs["close"] = draw.integers(shape, dtype, most - 7, most)
            inputs["any"] = draw.any_integers(shape, dtype)
        else:
            inputs["past-2^53"] = draw.integers(shape, dtype, -(2**57), 2**57)
        for special in with_special_values(Call("x", x), draw, ("subnormal", "inf", "nan")):
            inputs[special.label.rpartition("=")[2]] = special.args[0]
        for label, x in inputs.items():
            yield self.call(draw, label, x, general)
            yield self.call(draw, f"{label}-values", x, final, indices=False)
            if self.rank > 1:
                yield self.call(draw, f"{label}-channels-last", x.laid_out(layouts.CHANNELS_LAST), general)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shape in size_series(self.rank, dtype):
            geometries = list(self.windows(shape[2:]).values())
            options = geometries[0] if math.prod(shape) > 2**14 else pick(geometries, label, dtype)
            indices = pick((True, True, False), label, torch.bool)
            yield self.call(draw, label, draw.ordinary(shape, dtype), options, indices=indices)
        for width in (1, 17, 257, 4099):
            plane = (*(min(width, 2),) * (self.rank - 1), width)
            if whole := self.one_window(plane):
                # Positive terms stall a narrow accumulator. Few terms leave a bound that shows a dropped one.
                yield self.call(draw, f"window={width}", draw.ordinary((1, 3, *plane), dtype, 1, 4), whole)
                ends = np.zeros((1, 2, *plane))
                ends[:, 0].flat[0], ends[:, 1].flat[-1] = 3 * width, 5 * width
                yield self.call(draw, f"window={width}-ends", array(ends.clip(0, 2**14), dtype), whole)

    def refused(self, dtype: torch.dtype, draw: Draw, valid: Options, invalid: dict[str, Options]) -> Calls:
        """`valid` suits a plane of four elements each way, and each of `invalid` spoils it."""
        shape = (2, 3, *(4,) * self.rank)
        for label, options in invalid.items():
            yield self.call(draw, label, draw.ordinary(shape, dtype), valid | options)
        yield self.call(draw, "empty-plane", draw.ordinary((*shape[:-1], 0), dtype), valid)
        yield self.call(draw, "rank", draw.ordinary((2, *shape), dtype), valid)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        general, *_ = self.windows(self.plane).values()
        x = self.distinct((3, 2, *self.plane), dtype, draw)
        yield self.call(draw, "rows", x.as_batch(), general)


class SlidingPooling(Pooling):
    def windows(self, plane: Shape) -> dict[str, Options]:
        general = {"kernel_size": (2, 2, 3), "stride": (1, 3, 2), "padding": (1, 0, 1), "ceil_mode": True}
        return {
            "general": general | ({"dilation": (2, 1, 2)} if self.is_max else {"count_include_pad": False}),
            "overlapping": {"kernel_size": (1, 3, 3), "stride": (2, 2, 1), "padding": (0, 1, 1)},
            "tiled": {"kernel_size": 2},
        }

    def one_window(self, plane: Shape) -> Options:
        return {"kernel_size": plane}

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from (common := list(super().typical(op, dtype, draw)))
        x = common[-1].args[0]
        overhanging = {"kernel_size": (2, 4, 3), "stride": 3, "padding": 1, "ceil_mode": True}
        if not self.is_max:
            yield self.call(draw, "ceil_mode", x, overhanging | {"kernel_size": (2, 3, 4)})
            if self.rank > 1:
                yield self.call(draw, "divisor_override", x, overhanging | {"divisor_override": 5})

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index in range(24):
            rng, batch = draw.rng("geometry", index), (2,) if index % 5 else ()
            kernel = random_ints(rng, self.rank, 1, 7 - self.rank)
            dilation = random_ints(rng, self.rank, 1, 3 if self.is_max and index % 3 else 1)
            options: Options = {"kernel_size": kernel, "stride": random_ints(rng, self.rank, 1, 4)}
            options["padding"] = random_ints(rng, self.rank, 0, np.array(kernel) // 2)
            options["ceil_mode"] = index % 2 == 0
            options |= {"dilation": dilation} if self.is_max else {"count_include_pad": index % 4 < 2}
            if not self.is_max and self.rank > 1 and index % 3 == 0:
                options["divisor_override"] = (1, 7, -3)[index // 3 % 3]
            span = dilation * (np.array(kernel) - 1) + 1
            x = draw.ordinary((*batch, 3, *random_ints(rng, self.rank, span, span + 5)), dtype, -99, 99)
            yield self.call(draw, f"geometry-{index}", x, options, indices=index % 7 > 1)
        x = draw.ordinary((2, 3, *(5,) * self.rank), dtype, -99, 99)
        halving: Options = {"kernel_size": 2, "stride": 2}
        yield self.call(draw, "last-window-in-padding", x, halving | {"padding": 1, "ceil_mode": True})
        if self.is_max or self.rank < 3:
            yield self.call(draw, "kernel-past-plane", x, {"kernel_size": 7, "stride": 1, "padding": 2})
            yield self.call(draw, "only-a-partial-window", x, halving | {"kernel_size": 6, "ceil_mode": True})

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        invalid: dict[str, Options] = {
            "output-too-small": {"kernel_size": 5},
            "width-too-small": {"kernel_size": (2, 2, 5)},
            "kernel=0": {"kernel_size": 0, "stride": 1},
            "stride=0": {"stride": 0},
            "padding=-1": {"padding": -1},
            "padding-past-half": {"padding": 2},
        }
        if self.is_max:
            invalid |= {"dilation=0": {"dilation": 0}, "dilated-too-far": {"dilation": 4}}
        elif self.rank > 1:
            invalid["divisor=0"] = {"divisor_override": 0}
        yield from self.refused(dtype, draw, {"kernel_size": 2}, invalid)


class AdaptivePooling(Pooling):
    def windows(self, plane: Shape) -> dict[str, Options]:
        return {
            "uneven": {"output_size": tuple(size // 2 + 1 for size in plane)},
            "enlarged": {"output_size": (*plane[:-1], plane[-1] + 2)},
            "global": self.one_window(plane),
        }

    def one_window(self, plane: Shape) -> Options:
        return {"output_size": 1}

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index in range(16):
            rng, batch = draw.rng("geometry", index), (2,) if index % 4 else ()
            plane, counts = (random_ints(rng, self.rank, 1, (40, 12, 7)[self.rank - 1]) for _ in range(2))
            x = draw.ordinary((*batch, 3, *plane), dtype)
            yield self.call(draw, f"geometry-{index}", x, {"output_size": counts}, indices=index % 3 > 0)
        x = draw.ordinary((2, 3, *(6,) * self.rank), dtype)
        for count in (2, 3, 4, 6, 12):
            yield self.call(draw, f"6-to-{count}", x, {"output_size": count})
        if self.rank > 1:
            yield self.call(draw, "keep-width", x, {"output_size": (5, 4, None)})

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        invalid: Options = {"negative-size": {"output_size": -1}, "too-many-sizes": {"output_size": [2] * 4}}
        yield from self.refused(dtype, draw, {"output_size": 2}, invalid)


class FractionalPooling(Pooling):
    def traits(self) -> Traits:
        function = getattr(torch.nn.functional, f"fractional_max_pool{self.rank}d")
        # OpInfo leaves the samples to chance, or draws them outside [0, 1).
        return Traits(
            function=function,
            adapt_sample=lambda call: self.with_samples(call, Draw(call.label)),
            gradient_error=gradient_error("of_maxima"),
        )

    def with_samples(self, call: Call, draw: Draw) -> Call:
        """With random numbers of so few bits that the windows do not depend on rounding."""
        x = call.args[0]
        *batch, channels = x.shape[: -self.rank]
        samples = array((2 * draw.indices((math.prod(batch), channels, self.rank), 4).data + 1) / 8, x.dtype)
        options = call.kwargs | {"_random_samples": samples.as_batch() if x.batched else samples}
        return Call(call.label, *call.args, **options)

    def call(self, draw: Draw, label: str, x: Array, options: Options, *, indices: bool = True) -> Call:
        return self.with_samples(super().call(draw, label, x, options, indices=indices), draw)

    def windows(self, plane: Shape) -> dict[str, Options]:
        counts = tuple(2 * size // 3 - (size < 4) for size in plane)
        general = {"kernel_size": (1, 1, 2), "output_size": counts}
        return {"general": general, "halved": {"kernel_size": 2, "output_ratio": (0.45,) * 3}}

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().sizes(op, dtype, draw)
        for width in (1, 17, 257, 4099):
            kernel = (*(min(width, 2),) * (self.rank - 1), width)
            plane = [size + (self.rank == 3) for size in kernel]
            x = draw.ordinary((1, 3, *plane), dtype)
            yield self.call(draw, f"window={width}", x, {"kernel_size": kernel, "output_size": 1})

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for index in range(12):
            rng, batch = draw.rng("geometry", index), (2,) if index % 4 else ()
            kernel, counts = random_ints(rng, self.rank, 1, 3), random_ints(rng, self.rank, 1, 5)
            least = np.add(kernel, counts)
            x = draw.ordinary((*batch, 3, *random_ints(rng, self.rank, least, least + 4)), dtype)
            yield self.call(draw, f"geometry-{index}", x, {"kernel_size": kernel, "output_size": counts})
        yield Call("own-samples", draw.ordinary((2, 3, *self.plane), dtype), 2, 3, return_indices=True)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        invalid: Options = {"output-too-large": {"output_size": 4}, "no-size": {"output_size": None}}
        yield from self.refused(dtype, draw, {"kernel_size": 2, "output_size": 2}, invalid)


for _rank in (1, 2, 3):
    for _kind in ("avg", "max"):
        SlidingPooling(_rank, _kind).register(f"nn.functional.{_kind}_pool{_rank}d")
        AdaptivePooling(_rank, _kind).register(f"nn.functional.adaptive_{_kind}_pool{_rank}d")
    leave_out(
        Limitation("combinations", "they have no maximum", part=_NO_TAPS), f"nn.functional.max_pool{_rank}d"
    )
for _rank in (2, 3):
    FractionalPooling(_rank, "max").register(_name := f"nn.functional.fractional_max_pool{_rank}d")
    leave_out(Limitation("values", "rounding could move the windows", part="most `_random_samples`"), _name)
    leave_out(Limitation("combinations", "rounding could move the windows", part=_WIDE_PLANES), _name)
leave_out(
    Limitation("sizes", "PyTorch refuses them", part="windows that fill a dimension"),
    "nn.functional.fractional_max_pool3d",
)
leave_out(Limitation("long", SAVES_TIME, except_in=[torch.float32]), "nn.functional.adaptive_avg_pool2d")


@extra_calls("long", "nn.functional.adaptive_avg_pool2d")
def global_mean(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """So few terms are not zero that the bound shows any one of them."""
    data = np.zeros((1, 4097, 4099))
    data[0, ::512, ::683] = draw.ordinary((9, 7), dtype, 1, 4).data
    yield Call("global", Array(data, dtype), 1)
