"""Backends that are lazy, seed in their own way, or cannot make every view with `as_strided`."""

import pytest

SIM = "run --backend sim --import torchstone.sim -n 1"

LAZY = """
    import numpy, torchstone.sim

    pending, random = [], numpy.random.default_rng()

    class Lazy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func is torch.cosh:
                pending.append((later := torch.zeros_like(result), result))
                return later
            return result

    def barrier():
        open("barriers", "a").write(sys._getframe(2).f_code.co_name + "\\n")
        while pending:
            torch.Tensor.copy_(*pending.pop())

    def seed(number):
        global random
        random = numpy.random.default_rng(number)

    def uniform_(x, low=0, high=1, generator=None):
        return x.copy_(torch.tensor(low + (high - low) * random.random(x.shape, numpy.float32)))

    torchstone.sim.substitute("uniform_", uniform_)
    Lazy().__enter__()
"""

AS_STRIDED = """
    class Functional(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func is torch.Tensor.to and result.dtype == torch.bfloat16 and not result.is_cpu:
                raise TypeError("no such type")
            if func is torch.Tensor.to and result.dtype == torch.float64 and not result.is_cpu:
                return result.float().double()
            if func is torch.Tensor.as_strided and not result.is_cpu:
                if 0 in args[2]:
                    return result.new_empty(0)
                return result.clone(memory_format=torch.contiguous_format)
            return result + 1 if func is torch.abs else result

    Functional().__enter__()
"""


def test_a_lazy_backend_gets_its_barrier_and_its_seed(torchstone, tmp_path):
    line = f"{SIM} --no-shrink --case ops/cosh/float32/typical --case 'random/rand_like/float32/*'"
    line += " --case training/SGD/float32/optimizers"
    profile = "capabilities.sparse = false\n"
    cases = torchstone(line, backend=LAZY, profile=profile).cases.values()
    assert {case["op"] for case in cases if case["outcome"] == "failed"} == {"cosh", "rand_like"}
    run = torchstone(
        line, backend=LAZY, profile=profile + 'barrier = "planted:barrier"\nseed = "planted:seed"'
    )
    assert [case["id"] for case in run.cases.values() if case["outcome"] != "passed"] == []
    assert {"_execute", "run"} <= set((tmp_path / "barriers").read_text().split())


def test_what_a_barrier_could_not_compute_spoils_no_later_call(torchstone):
    backend = """
        import weakref

        doomed = []

        class Lazy(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                result = func(*args, **kwargs or {})
                if func is torch.cosh and not result.is_cpu:
                    result.cycle = [result]
                    doomed.append([weakref.ref(result), "cannot lower cosh"])
                return result + 1 if func is torch.sinh and not result.is_cpu else result

        def barrier():
            for entry in doomed:
                if entry[0]() is not None:
                    why, entry[1] = entry[1], "a tensor has no data"
                    raise RuntimeError(why)

        Lazy().__enter__()
    """
    line = f"{SIM} --case 'ops/{{cosh,neg,sinh}}/float32/typical'"
    run = torchstone(line, backend=backend, profile='barrier = "planted:barrier"')
    cosh, neg, sinh = run.cases.values()
    assert cosh["explanation"]["message"] == "RuntimeError: cannot lower cosh"
    assert (neg["outcome"], sinh["explanation"]["message"][:4]) == ("passed", "got ")
    assert "planted.barrier()" in (run.out / sinh["explanation"]["script"]).read_text()


def test_a_deferred_error_is_blamed_on_its_operator_not_on_later_ones_or_the_barrier(torchstone):
    backend = """
        import torchstone.sim
        from torch.utils._python_dispatch import TorchDispatchMode

        doomed = []

        def lower(tensors):
            if any(x is y for x in tensors for y in doomed):
                raise RuntimeError("cannot be lowered")

        class Lazy(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                if func._opname in ("to", "_to_copy"):
                    lower(args[:1])
                result = func(*args, **kwargs or {})
                if func is torch.ops.aten.cos.default and not result.is_cpu:
                    doomed.append(result)
                return result

        def barrier():
            torch.ones(1, device="sim").sinh()
            try:
                lower(doomed)
            finally:
                doomed.clear()

        Lazy().__enter__()
    """
    line = f"{SIM} --case ops/cos/float32/typical --case gradients/sin/float32/backward"
    cases = torchstone(line, backend=backend, profile='barrier = "planted:barrier"').cases.values()
    assert [case["explanation"]["kernel"] for case in cases] == ["aten::cos", "aten::cos"]


@pytest.mark.parametrize(
    ("profile", "status", "told"),
    [
        ('\nbarrier = "planted"', 2, "profile.toml:2: barrier names a function"),
        ('seed = "planted:sed"', 3, "cannot call the profile's seed, 'planted:sed': AttributeError"),
    ],
)
def test_a_wrong_hook_is_named(torchstone, profile, status, told):
    run = torchstone(f"{SIM} --case ops/neg/float32/typical", backend="", profile=profile)
    assert (run.status, told in run.stderr) == (status, True)


def test_an_operand_that_does_not_arrive_is_not_the_operators_fault(torchstone):
    line = f"{SIM} --case 'ops/{{neg,abs}}/{{bfloat16,float32,float64}}/typical'"
    line += " --case 'ops/{neg,sign}/float32/layouts'"
    run = torchstone(line, backend=AS_STRIDED)
    told = {
        name: {
            x["message"].partition("; then")[0][:70] for x in case.get("failures", []) if x.get("unplaced")
        }
        for name, case in run.cases.items()
    }
    unplaced = "the operand could not be placed: "
    assert told["ops/neg/bfloat16/typical"] == {f"{unplaced}bfloat16 raises TypeError: no such type"[:70]}
    assert [text.startswith(f"{unplaced}float64 comes back") for text in told["ops/neg/float64/typical"]] == [
        True
    ]
    assert (run.cases["ops/abs/float32/typical"]["outcome"], told["ops/abs/float32/typical"]) == (
        "failed",
        set(),
    )
    assert run.failures("ops/neg/float32/layouts") == [("4d@broadcast", "shape"), ("4d@expanded", "shape")]
    assert len(told["ops/neg/float32/layouts"]) == 2
    assert len({line for line in run.stdout.splitlines() if line.startswith("  script:")}) == 1


def test_views_are_slices_where_as_strided_cannot_be_written_through(torchstone):
    backend = """
        class Functional(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                result = func(*args, **kwargs or {})
                if func is torch.Tensor.as_strided and not result.is_cpu:
                    result = result.new_empty(0) if 0 in args[2] else result.clone()
                    result.is_copy = True
                if func.__name__ == "neg_" and hasattr(result, "is_copy"):
                    raise RuntimeError("cannot assign to this view")
                return result

        Functional().__enter__()
    """
    line = f"{SIM} --no-shrink --case 'ops/neg/float32/{{forms,layouts}}'"

    def failing(profile):
        cases = torchstone(line, backend=backend, profile=profile).cases.values()
        assert all(failure["unplaced"] for case in cases for failure in case.get("failures", []))
        return [case["id"].rpartition("/")[2] for case in cases if case["outcome"] != "passed"]

    assert failing('views_from = "as_strided"') == ["forms", "layouts"]
    assert failing("") == ["layouts"]
    assert failing('views_from = "slices"') == []
