"""Samplers that have no OpInfo, though PyTorch's own modules and distributions call them."""

from functools import partial

from torchstone.judge import Capability, OracleKind, compare, independent, once
from torchstone.support.sampling import SAMPLERS


@once(needs=[Capability.RANDOM])
def test_other_samplers(device, expect):
    """Each sampler gives its distribution, and a second result is independent of the first."""

    def check(sampler):
        first, second = (device.read_back(sampler.draw(device.upload, device.torch)) for _ in range(2))
        found = compare(first, sampler.law.template) or list(sampler.law.check(first))
        yield from found
        if not any(found):
            yield independent(*sampler.law.ranks_of_each(first, second))

    for name, make in SAMPLERS.items():
        sampler, needs = make(), [Capability.INPLACE] if name.partition("/")[0].endswith("_") else []
        expect.that(name, partial(check, sampler), OracleKind.RELATION, using=sampler.dtypes, needs=needs)
