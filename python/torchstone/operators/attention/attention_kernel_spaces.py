"""What a valid call of each fused entry is."""

from dataclasses import replace
from typing import Any

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, space
from torchstone.operators.attention.attention_entries import ENTRIES, Entry
from torchstone.operators.attention.attention_kernel_operands import PAGE, Setting, argument_names, fused_call
from torchstone.operators.attention.attention_problem import BOTTOM_RIGHT, TOP_LEFT

_ALIGNED = {"narrow": (8, 16, 32), "usual": (64, 128), "other": (24, 40, 72, 96)}
_PATTERNS = ("random", "right-padding", "left-padding", "window")
#: By kernel, the shapes of a bias. See `Setting.bias_shape`.
_BIAS_SHAPES = {
    "cpu": ("nnnn", "nn", "n1nn", "11nn", "1nnn", "n11n", "111n", "nn1n", "1n", "nnn1", "n1"),
    "efficient": ("nnnn", "n1nn", "11nn", "1nnn", "n11n", "nn1n"),
    "cudnn": ("nnnn", "nn", "n1nn", "11nn", "1nnn"),
}
_STORAGE = {
    "any": ["any"],
    "projected": ("split", "packed", "positions-first"),
    "cache": ("cache", "split-cache"),
}


def _widths(entry: Entry) -> dict[str, tuple[int, ...]]:
    if entry.kernel == "cudnn":
        return _ALIGNED
    if entry.kernel == "cpu":
        return _ALIGNED | {"other": (1, 3, 7, 20, 33, 100, 130)}
    if entry.kernel == "flash" and not entry.is_inner:  # for XPU, the public operator pads to these
        return {"usual": (64,), "wide": (128, 192)}
    return _ALIGNED | {"other": (*_ALIGNED["other"], 160, 192, 256)}


def _masking(entry: Entry, pick: Pick, *, is_packed: bool) -> dict[str, Any]:
    has_both = entry.is_inner and entry.kernel == "efficient"
    diagonals = (
        {"no": 0, "top-left": TOP_LEFT, "bottom-right": BOTTOM_RIGHT}
        if has_both
        else {"no": 0, "yes": TOP_LEFT}
    )
    causal = pick.choice("causal", diagonals)
    found: dict[str, Any] = {"causal": causal}
    if entry.is_inner and (causal or entry.kernel == "flash"):
        sides = ("none", "left") if causal else ("none", "left", "right", "both")
        if (side := pick.choice("window", sides)) != "none":
            left = -1 if side == "right" else pick.detail("left", (2, 0, 1, 7, 31, 64, 130))
            right = -1 if side == "left" else pick.detail("right", (1, 0, 5, 33, 128))
            found["window"] = left, 0 if causal else right
    if entry.kernel != "flash" and not is_packed and not (causal and entry.kernel == "cudnn"):
        finite = ("finite", "float32") if entry.kernel == "cpu" else ("finite",)
        infinite = () if entry.kernel == "cudnn" else _PATTERNS
        if bias := pick.among("bias", {"none": [None], "finite": finite, "infinite": infinite}):
            found |= {"bias": bias, "bias_shape": pick.detail("bias-shape", _BIAS_SHAPES[entry.kernel])}
    return found


def _switches(names: list[str], pick: Pick) -> dict[str, Any]:
    """The arguments that only some schemas have."""
    found: dict[str, Any] = {}
    if "compute_log_sumexp" in names:
        found["logsumexp"] = pick.choice("logsumexp", (True, False))
    if "num_splits" in names:
        found["splits"] = pick.detail("splits", (None, 1))
    if "num_splits_key" in names:
        found["splits"] = pick.detail("splits", (None, 1, 2, 5))
    if "logsumexp" in names:
        found["other_gradient"] = pick.flag("other-gradient")
    if "grad_input_mask" in names:
        masks = {"all": ["1111"], "no-bias": ["1110"], "some": ("1000", "0101", "0011", "1101", "0110")}
        found["wanted"] = tuple(digit == "1" for digit in pick.among("wanted", masks))
    if "bias_requires_grad" in names:
        found["wanted"] = (True, True, True, pick.choice("bias-gradient", (True, False)))
        found["shared_storage"] = pick.flag("shared-storage")
    return found


@space(*ENTRIES)
def fused(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    entry, names = ENTRIES[op.name], argument_names(op)
    setting = Setting(**_switches(names, pick))
    if entry.is_inner:
        packings: list[Any] = ["dense", "packed"]
        if not entry.is_backward:
            packings += ["slots", "paged"] if "block_table" in names else ["slots"]
        setting = replace(setting, packing=pick.choice("packing", packings))
    is_packed = setting.packing != "dense"
    if setting.packing in ("packed", "slots"):
        setting = replace(setting, slack=pick.detail("slack", (0, 0, 1, 40)))
    setting = replace(setting, **_masking(entry, pick, is_packed=is_packed))
    batch, heads = pick.among("batch", {"one": (1,), "several": (2, 3)}), pick.detail("heads", (2, 1, 3))
    group = 1 if entry.kernel == "efficient" else pick.among("group", {"own": (1,), "grouped": (2, 3, 4)})
    width = value_width = pick.among("width", _widths(entry))
    if entry.kernel == "efficient" and not setting.shared_storage:
        widths: dict[str, Any] = {"same": {"same": width}, "other": (8, 32, 72, 136)}
        value_width = pick.among("value-width", widths)

    def cost(queries: int, keys: int) -> float:
        features, planes = width + value_width, batch * heads * group
        scores = queries * keys * (6 + features / 64) * (batch if is_packed else 1)
        pages = batch * heads * PAGE * features / 16 if setting.packing == "paged" else 0
        return (planes * (scores + (queries + keys) * features) + pages) / 25

    least = 2 if entry.kernel == "cudnn" else 1
    queries, keys = pick.sizes(Dim("queries", least), Dim("keys", least), cost=cost)
    setting = replace(
        setting,
        batch=batch,
        heads=heads,
        group=group,
        queries=queries,
        keys=keys,
        width=width,
        value_width=value_width,
        scale=pick.among("scale", {"default": [None], "given": (0.125, 0.01, 0.05, 0.2, 0.3)}),
        scores=pick.among("scores", {"ordinary": ["ordinary"], "far": ("negative", "rising", "falling")}),
        storage=pick.among("storage", _STORAGE),
    )
    return fused_call("", op, dtype, draw, setting)
