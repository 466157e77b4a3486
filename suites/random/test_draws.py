"""Random operators draw from their distributions, independently, and repeat themselves only when seeded.

Any stream is legal. A correct backend fails this suite by chance in less than one run in a million.
"""

from functools import partial
from itertools import islice

import torch

from torchstone.judge import (
    Capability,
    OracleKind,
    Ranks,
    check_true,
    independent,
    layouts,
    operators,
    reference,
    uniform,
    variants,
)
from torchstone.support.sampling import RandomCall, parameter_sets, takes_generator

random_operators = partial(operators, where=lambda op, dtype: op.traits.random, needs=[Capability.RANDOM])

SEEDED = [Capability.RANDOM, Capability.RANDOM_STATE]
FEW, SOME, MANY = (3, 7), (127, 129), (259, 509)
#: A kernel may take its widest vectors only if they leave no remainder.
WHOLE_VECTORS = (64, 128)


@random_operators()
def test_distribution(op, dtype, expect):
    """Each set of parameters gives its distribution; the first in many draws, and in a strided tensor."""
    others = islice(parameter_sets(op, dtype, MANY if dtype == torch.float32 else SOME), 1, None)
    for call in (next(parameter_sets(op, dtype, MANY)), *others):
        expect(call).matches(reference(call))
    for call in islice(parameter_sets(op, dtype, SOME), 1):
        for variant in variants.uniformly(call, layouts.STRIDED):
            expect(variant).matches(reference(variant))


@random_operators()
def test_independence(op, dtype, device, expect):
    """No draw tells of another: in one result, in the next, or under the next seed."""

    def check(call):
        source = RandomCall(device, call)
        device.seed(1)
        first, second = source.ranks(), source.ranks()
        device.seed(2)
        yield from (independent(first), independent(first, second), independent(first, source.ranks()))

    shape = MANY if dtype == torch.float32 else SOME
    for size, suffix in ((shape, ""), (WHOLE_VECTORS, "@whole-vectors")):
        for call in islice(parameter_sets(op, dtype, size), 1):
            expect.that(call.label + suffix, partial(check, call), OracleKind.RELATION, needs=call.needs)


@random_operators()
def test_advancing(op, dtype, device, expect):
    """Each call, however small, advances the generator: many make one good sample, as do their ends."""

    def check(call):
        source = RandomCall(device, call)
        sample = Ranks.joined([source.ranks() for _ in range(64)])
        yield from (uniform(sample), independent(sample))

    def check_ends(call):
        source = RandomCall(device, call)
        results = [source.ranks() for _ in range(64)]
        for end in (slice(1), slice(-1, None)):
            yield uniform(Ranks.joined([Ranks(x.low[end], x.high[end], x.grain) for x in results]))

    for call in islice(parameter_sets(op, dtype, FEW), 2):
        expect.that(call.label, partial(check, call), OracleKind.RELATION, needs=call.needs)
    for call in islice(parameter_sets(op, dtype, (9, 37)), 3):
        expect.that(f"{call.label}@ends", partial(check_ends, call), OracleKind.RELATION, needs=call.needs)


@random_operators(needs=SEEDED)
def test_replay(op, dtype, device, expect):
    """The same seed gives the same results again."""

    def check(call):
        source, runs = RandomCall(device, call), []
        for _ in range(2):
            device.seed(2**40 + 7)
            runs.append([source.bits(), source.bits()])
        yield check_true("after the same seed, two calls give the same two results", runs[0] == runs[1])

    for call in parameter_sets(op, dtype, (9, 37)):
        expect.that(call.label, partial(check, call), OracleKind.RELATION, needs=call.needs)


@random_operators(where=lambda op, dtype: takes_generator(op), needs=SEEDED)
def test_generator(op, dtype, device, expect):
    """A generator that is passed in takes the place of the default one."""

    def check(call):
        source, generator = RandomCall(device, call), torch.Generator(device.torch)
        device.seed(1)
        undisturbed = source.bits()
        device.seed(1)
        first, second = source.bits(generator=generator.manual_seed(5)), source.bits(generator=generator)
        yield check_true("the default generator is left alone", source.bits() == undisturbed)
        yield check_true("the generator advances", first != second)
        yield check_true(
            "its seed decides the result", source.bits(generator=generator.manual_seed(5)) == first
        )

    for call in islice(parameter_sets(op, dtype, (9, 37)), 2):
        expect.that(call.label, partial(check, call), OracleKind.RELATION, needs=call.needs)
