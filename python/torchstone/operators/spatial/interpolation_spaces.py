"""What a valid call of `interpolate`, or of an older operator that stands for it, is."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, space, tiled
from torchstone.operators.spatial.interpolation_calls import INTERPOLATE, Interpolation, image
from torchstone.operators.spatial.spatial_factors import Images, Minor, loosely, perhaps, spelled

_MAIN = (f"{INTERPOLATE}.nearest", f"{INTERPOLATE}.bilinear")
#: The factors of the last three dimensions. One of 0 leaves a single element.
_SCALES: dict[str, dict[str, tuple[float, ...]]] = {
    "whole": {"2": (2.0,) * 3, "3": (3.0,) * 3, "4": (1.0, 4.0, 4.0), "1x2x2": (1.0, 2.0, 2.0)},
    "up": {str(factor): (factor,) * 3 for factor in (1.5, 1.1, 1.73, 2.6)},
    "down": {str(factor): (factor,) * 3 for factor in (0.5, 0.25, 0.9, 0.61, 0.3, 0.07)},
    "mixed": {
        "1": (1.0,) * 3,
        "last": (1.0, 1.0, 1.57),
        "others": (0.7, 1.4, 1.0),
        "opposite": (1.3, 1.7, 0.45),
        "opposite-2": (2.0, 0.5, 2.0),
        "to-one": (0.0,) * 3,
        "last-to-one": (1.5, 1.5, 0.0),
    },
}


def _factor(size: int, factor: float) -> float:
    """One that leaves an element, and is whole if it keeps or doubles the size. Else the result is open."""
    factor = factor if size * factor >= 1 else 1 / (0.75 * size)
    count = math.floor(size * factor)
    return count / size if count in (size, 2 * size) else factor


def _is_settled(size: int, factor: float, mode: str, *, by_size: bool) -> bool:
    """Whether coordinates in float32 find the true nearest neighbours. Otherwise either is right."""
    count = math.floor(size * factor)
    step = size / count if by_size else 1 / factor
    places, single = np.arange(count) + (mode == "nearest-exact") / 2, np.float32(step)
    true = np.floor(places * step * (1 + 2.0**-50))
    return all((np.floor(rounded * single) == true).all() for rounded in (places.astype(np.float32), places))


def interpolation(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family: Any = op.family
    rank = pick.choice("rank", family.ranks)
    images, scales = Images.picked(pick, rank, unbatched=False), pick.among("scale", _SCALES)[-rank:]
    styles, options = family.styles(op, dtype), dict[str, Any]()
    for name in ("aligned", "antialiased"):
        if f"-{name}" in styles and perhaps(pick, name):
            options |= styles[f"-{name}"]
    taps = {"nearest": 1, "nearest-exact": 1, "bicubic": 4}.get(family.mode, 3)

    def work(plane: Shape) -> float:
        sizes = [size * max(scale, 1) for size, scale in zip(plane, scales, strict=True)]
        return taps * math.prod(sizes)

    is_thin = op.full_name not in _MAIN
    shape = images.shape(work, channels=Minor("channels") if is_thin else None)
    factors = tuple(map(_factor, shape[2:], scales))
    by_factor = ["factor", *(["recomputed", "not-recomputed"] if op.name == INTERPOLATE else [])]
    given = loosely(pick, "by", {"size": ["size"], "factor": by_factor})
    by_size = given in ("size", "recomputed")
    if family.mode.startswith("nearest") and not all(
        _is_settled(n, factor, family.mode, by_size=by_size)
        for n, factor in zip(shape[2:], factors, strict=True)
    ):  # steps of 32nds are exact
        given, factors = "factor", tuple(map(_factor, shape[2:], (32 / round(32 / x) for x in factors)))
    counts = tuple(math.floor(n * factor) for n, factor in zip(shape[2:], factors, strict=True))
    if counts[-1] == 1:  # kernels take other paths, so the name says it
        pick.note("out-width", "1")
    resize: dict[str, Any] = {"scale_factor": factors}
    if given == "size":
        resize = {"size": counts}
    elif given != "factor":
        options["recompute_scale_factor"] = given == "recomputed"
    if op.name.startswith("nn.functional"):
        resize = spelled(pick, resize, lists_of_one=False)
    x = images.held(tiled(shape, lambda shape: image(shape, dtype, draw)))
    return family.call(op, "", x, **resize, **options)


space(Interpolation, values=("nan", "inf"))(interpolation)
space(*_MAIN, values=("nan", "inf"), corners=20)(interpolation)
