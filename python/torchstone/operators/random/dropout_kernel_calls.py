"""The dropouts that return their mask, and the backward kernel of the older one."""

from torchstone.operators import Aten, Limitation, Traits, describe, dtypes, leave_out
from torchstone.operators.private_kernels import FromSpace

_SHAPE = "batch=2xNx2+rows=3+inner=37"
_OF = ("nn.functional.dropout",)
_RANDOM = ("aten.native_dropout", "aten._fused_dropout")

FromSpace(training=_SHAPE, evaluating="inner=37+train=False").declare(
    Aten("native_dropout", dtypes.FLOATS, of=_OF)
)
FromSpace(general=_SHAPE).declare(
    Aten("_fused_dropout", dtypes.FLOATS, of=_OF, on_cpu=False),
    Aten("_masked_scale", dtypes.FLOATS, of=_OF, on_cpu=False),
)
describe(Traits(random=True), *_RANDOM)
leave_out(
    Limitation("random", "that suite takes one result; each call here tests its share of zeros"), *_RANDOM
)
