"""What a valid call of the backward kernel of connectionist temporal classification is."""

import numpy as np
import torch

from torchstone.operators import DENSE, Call, Dim, Draw, Operator, Pick, array, space
from torchstone.operators.losses.ctc_calls import log_probabilities
from torchstone.operators.losses.ctc_kernel_calls import CtcBackward


def _cost(labels: int, rows: int, classes: int) -> float:
    """The oracle also takes two steps of Python for each frame."""
    frames = 2 * labels + 5
    return frames * rows * (classes + 2 * labels) + 400 * max(frames - 50, 0)


@space(CtcBackward)
def ctc_loss_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """There are two frames for each label, so that any can be aligned unless the last row is cut short."""
    spare = pick.detail("spare", (1, 2, 5))
    labels, rows, classes = pick.sizes(
        Dim("labels", 2, 64, usual=15), Dim("rows", 1, usual=33), Dim("classes", 3), cost=_cost
    )
    frames, lengths = np.full(rows, 2 * labels + spare), np.full(rows, labels)
    raggedness = pick.choice("ragged", ("no", "both", "too-short"))
    if raggedness != "no":
        lengths[:-1] = draw.integers(rows - 1, torch.int64, 0, labels).data
        frames[1:] -= draw.integers(rows - 1, torch.int64, 0, spare).data
    if raggedness == "too-short" and rows > 1:
        frames[-1] = labels - 1
    blank = pick.among(
        "blank", {"first": {"first": 0}, "other": {"last": classes - 1, "middle": classes // 2}}
    )
    padded = draw.indices((rows, labels), classes - 1).data
    kind = pick.detail("index", {"int64": torch.int64, "int32": torch.int32})
    targets = array(padded + (padded >= blank), kind, broadcastable=True)
    if pick.flag("joined"):
        targets = array(targets.data[np.arange(labels) < lengths[:, None]], kind).laid_out(DENSE)
    return pick.call(
        draw.ordinary(rows, dtype, 0.5, 3),
        log_probabilities(draw, (2 * labels + spare, rows, classes), dtype),
        targets,
        frames.tolist(),
        lengths.tolist(),
        blank=blank,
        zero_infinity=pick.flag("zero_infinity"),
    )
