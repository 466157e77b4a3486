"""What a valid product is."""

import torch

from torchstone.operators import Call, Draw, Operator, Pick, space, terms


@space("nn.functional.linear", corners=144)
def linear(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 3))

    def cost(rows: int, features: int, outputs: int) -> float:
        rows = batch.numel(rows)
        return (rows + outputs) * features + rows * outputs * (2 + features / 64)

    rows, features, outputs = pick.sizes(batch.dim("rows"), "features", "outputs", cost=cost)
    x, weight = (
        terms(draw, (*batch.shape(rows), features), dtype, features),
        terms(draw, (outputs, features), dtype, features),
    )
    return pick.call(x, weight, draw.ordinary(outputs, dtype) if pick.flag("bias") else None)
