"""Plants a fault in the simulated device's compiler."""

import torch

from faults.kernel import tensors_in
from faults.registry import declare

#: That of the first tensor in each call that a witness has made in this process.
witnessed_dtypes = []


def miscompilation(kind, name, report, ops, change, witness, **options):
    """`change` gets the compiler's module, and `witness` a `compile`. `ops` are the names for `--op`."""
    declare(
        kind,
        name,
        "",
        None,
        None,
        with_compile(witness),
        ops=ops,
        within="compile",
        hints=("call", "calls"),
        level="full",
        spoil=spoiling(change),
        report=f"https://github.com/{report}",
        **options,
    )


def spoiling(change):
    def spoil():
        from torchstone.sim import compiler

        change(compiler)

    return spoil


def with_compile(witness):
    def compile(function, **options):
        compiled = torch.compile(function, backend="sim", **options)

        def call(*args, **kwargs):
            witnessed_dtypes.extend(x.dtype for x in tensors_in(args)[:1])
            return compiled(*args, **kwargs)

        return call

    def afresh():
        torch.compiler.reset()
        return witness(compile)

    return afresh


def first_pass(apply):
    """`apply(graph)` changes each ATen graph, forward or backward, before the compiler's own passes."""
    return lambda compiler: compiler.PASSES.insert(0, apply)


def wraps(make):
    """`make(function, module)` gives what runs in the place of each compiled ATen graph."""

    def change(compiler):
        original = compiler.lower
        compiler.lower = lambda module, examples: make(original(module, examples), module)

    return change


def before_autograd(apply):
    """`apply(module)` changes Dynamo's graph, which still has its in-place calls and its torch functions."""

    def change(compiler):
        original = compiler.compile_module

        def compile_module(module, examples):
            apply(module)
            module.recompile()
            return original(module, examples)

        compiler.compile_module = compile_module

    return change
