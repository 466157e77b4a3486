"""A generator's state is all that decides its draws, and can be saved and put back."""

from functools import partial

import torch

from torchstone.judge import Capability, OracleKind, bits_of, check_true, once


@once(needs=[Capability.RANDOM, Capability.RANDOM_STATE])
def test_state(device, dtype, expect):
    """A seed reaches the device, and a generator repeats its draws from a saved, forked or cloned state."""

    def draw(generator=None):
        sample = torch.rand if dtype.is_floating_point else partial(torch.randint, 2)
        return bits_of(sample([259], generator=generator, dtype=dtype, device=device.torch)).tobytes()

    def after_seed(seed):
        torch.manual_seed(seed)
        return draw()

    def manual_seed():
        yield check_true("`torch.manual_seed` reaches the device", after_seed(5) == after_seed(5))
        seeds = (0, 1, 2**8, 2**16, 2**24, 2**31)
        yield check_true(
            "each of a seed's low 32 bits counts", len(set(map(after_seed, seeds))) == len(seeds)
        )

    def default_state():
        module, where = (torch, ()) if device.is_cpu else (device.module, (device.torch,))
        draw()
        state, expected = module.get_rng_state(*where), draw()
        module.set_rng_state(state, *where)
        yield check_true("the default generator's state can be put back", draw() == expected)

    def fork_rng():
        options = {} if device.is_cpu else {"devices": [device.torch.index], "device_type": device.torch.type}
        draw()
        with torch.random.fork_rng(**{"devices": []} | options):
            inside = draw()
        yield check_true("`fork_rng` leaves no trace", draw() == inside)

    def own_state():
        generator = torch.Generator(device.torch).manual_seed(7)
        yield check_true("a generator knows its seed", generator.initial_seed() == 7)
        draw(generator)
        state, twin = generator.get_state(), generator.clone_state()
        expected = draw(generator)
        yield check_true("a clone goes on from the same point, by itself", draw(twin) == expected)
        other = torch.Generator(device.torch).set_state(state)
        yield check_true("so does a generator that is given the state", draw(other) == expected)

    for check in (manual_seed, default_state, fork_rng, own_state):
        expect.subcase(check, kind=OracleKind.RELATION)
