"""`copy_` converts between every two dtypes, on the device and on the way to and from it."""

from dataclasses import replace
from functools import partial

import numpy as np

from torchstone.judge import Capability, Draw, OracleKind, array, check_tensor, dtypes, each, poison
from torchstone.support.copies import cast, critical_values

#: Whether the source, and the target, are on the host.
ROUTES = {"on-device": (False, False), "from-host": (True, False), "to-host": (False, True)}


@each(lambda: ROUTES, dtypes.ALL, needs=[Capability.INPLACE])
def test_casts(subject, dtype, device, expect):
    """`copy_` gives the right values to or from every dtype, at ties and limits too.

    The case's dtype is the one on the device, which is the source if both are.
    """
    from_host, to_host = ROUTES[subject]

    def check(source, target):
        groups = Draw("casts").ordinary(67, source, -100, 100).data, *critical_values(source, target).values()
        x = array(np.concatenate([np.array(group, dtypes.numpy_type(source)) for group in groups]), source)
        if source in dtypes.FLOAT8:  # some have no infinity, and no -0
            x = x.with_values(x.data[np.isfinite(x.data)] + 0.0)
        result = device.upload(replace(poison(x.shape, target), host=to_host))
        result.copy_(device.upload(replace(x, host=from_host)))
        yield from check_tensor(device, "the target", result, replace(cast(x.data, target), host=to_host))

    for other in dtypes.ALL:
        pair = (other, dtype) if from_host else (dtype, other)
        using = [other] if subject == "on-device" else []
        needs = [Capability.FLOAT8] if other in dtypes.FLOAT8 else []
        name = dtypes.name_of(other)
        expect.that(name, partial(check, *pair), OracleKind.INDEPENDENT, using=using, needs=needs)
