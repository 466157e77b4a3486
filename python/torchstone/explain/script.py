"""Writes a script that needs only torch and the backend, and that fails as the case did."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from torchstone.accuracy.expected import Expected, Raises
from torchstone.catalogue.calls import DEVICE, Call, Place
from torchstone.core.arrays import Array, map_leaves
from torchstone.core.errors import printable
from torchstone.core.layouts import PLAIN, Layout
from torchstone.core.pieces import Piece, subscript
from torchstone.core.placement import Placed, storage_of
from torchstone.core.slicing import slicing
from torchstone.core.tiling import Tiled
from torchstone.core.vocabulary import Symptom
from torchstone.device.device import Device, Run
from torchstone.device.modes import without_modes
from torchstone.device.process_state import undone
from torchstone.explain import kernel_script, source
from torchstone.explain.assertions import Assertions
from torchstone.explain.trials import Witness
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.profile.claims import Claims

MOST_BYTES = 4 * 2**20
#: How often the script of an intermittent failure makes its call.
_ROUNDS = 5000

_HELPERS = {
    "unpack": """
def unpack(dtype, shape, text):
    return torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(text))), dtype=dtype).reshape(shape)
""",
    "tile": """
def tile(period, shape, strides=None, offset=0, stored=None):
    \"\"\"A storage in which a tensor of this shape repeats `period` along each dimension.\"\"\"
    for dim, size in enumerate(shape):
        period = period.index_select(dim, torch.arange(size) % period.shape[dim])
    if strides is None:
        return period
    storage, kept = torch.ones(stored, dtype=period.dtype), [slice(None if step else 1) for step in strides]
    storage.as_strided(shape, strides, offset)[tuple(kept)] = period[tuple(kept)]
    return storage
""",
    "element": """
def element(tensor, index):
    return tensor.detach().cpu()[index].item()
""",
    "check": """
def check(got, *allowed):
    \"\"\"`allowed` has pairs of a value and the error that is admitted around it.\"\"\"
    near = (got == x or abs(got - x) <= error or (got != got and x != x) for x, error in allowed)
    assert any(near), f"got {got}, expected {allowed[0][0]} ± {allowed[0][1]:.3g}"
""",
    "unchanged": """
def unchanged(tensor, before, but=None):
    after = tensor.detach().cpu().clone()
    if but:
        after.as_strided(*but).copy_(before.as_strided(*but))
    assert after.shape == before.shape, f"the shape became {after.shape}"
    changed = (after.reshape(-1).view(torch.uint8) != before.reshape(-1).view(torch.uint8)).sum().item()
    assert not changed, f"{changed} bytes changed that the call had no right to write"
""",
    "on_a_side_stream": """
@contextlib.contextmanager
def on_a_side_stream(*operands):
    \"\"\"The operands get their values on that stream, so a kernel that takes another reads zeros.\"\"\"
    side, values = torch.Stream(device), [x.cpu().to(device) for x in operands]
    for x in operands:
        x.copy_(torch.zeros(x.shape, dtype=x.dtype))
    torch.accelerator.synchronize(device)
    with torch.accelerator.device_index(device.index), side:
        getattr(getattr(torch, device.type), "_sleep", int)(2_000_000)
        for x, value in zip(operands, values):
            x.copy_(value)
        yield
    side.synchronize()
""",
    "read_back": """
def read_back(result):
    for each in result if isinstance(result, (list, tuple)) else [result]:
        if isinstance(each, torch.Tensor):
            each.cpu()
""",
}
_JUST_RUN = (Symptom.RAISED, Symptom.CRASHED, Symptom.TIMEOUT)


def _storage(operand: Array, layout: Layout) -> str:
    if not isinstance(operand, Tiled):
        return source.tensor(storage_of(operand, layout), operand.dtype)
    shape, period = operand.shape, source.tensor(operand.period.bits, operand.dtype)
    view = "" if layout is PLAIN else f", {layout.strides(shape)}, {layout.offset}, {layout.extent(shape)}"
    return f"tile({period}, {shape}{view})"


def operand_lines(
    name: str, placed: Placed, repeats: int, *, kept: bool, sliced: bool, owned: bool
) -> Iterator[str]:
    """`kept` leaves a copy on the host, to compare the memory with later. An `owned` storage can grow."""
    operand, layout = placed.operand, placed.layout
    values = _storage(operand, layout)
    if operand.batched and repeats > 1:
        values += f".repeat({repeats}{', 1' * (operand.ndim - 1)})"
    if kept:
        yield f"{name}_host = {values}"
        values = f"{name}_host"
    copy = kept or owned or isinstance(layout, Piece)  # whose parent is no view itself
    moved = f"{values}{'.clone()' * copy}" if operand.host else f"{values}.to(device{', copy=True' * copy})"
    if layout is PLAIN:
        yield f"{name} = {moved}"
        return
    yield f"{name}_storage = {moved}"
    view = f"{name}_storage.as_strided({operand.shape}, {layout.strides(operand.shape)}, {layout.offset})"
    if isinstance(layout, Piece):
        view = f"{name}_storage{subscript(layout.index)}"
    elif sliced and (steps := slicing(operand.shape, layout)):
        view = f"{name}_storage{steps}"
    yield (
        f"{name} = " + {None: view, "conj": f"{view}.conj()", "neg": f"torch._neg_view({view})"}[layout.lazy]
    )


def _variables(run: Run) -> dict[int, str]:
    names = {id(placed): f"x{number}" for number, placed in enumerate(run.operands.values())}
    return names | {id(placed): f"out{number}" for number, placed in enumerate(run.outs)}


@without_modes()
def _call(
    call: Call, outputs: Sequence[Any], checks: str, device: Device | None = None
) -> tuple[list[str], list[str]]:
    """The lines that make the operands, and those that call the operator. Nothing here uses the device."""
    run = Device("cpu").prepare(call.variant("", repeats=1), [x for x in outputs if isinstance(x, Expected)])
    names, variables, operands = source.Names(), _variables(run), list[str]()
    for placed in (*run.operands.values(), *run.outs):
        name = variables[id(placed)]
        names.bind(placed.tensor, name)
        sliced = device is not None and device.slices(placed.operand, placed.layout)
        kept, owned = f"{name}_host" in checks, isinstance(device, KernelDevice)
        operands += operand_lines(name, placed, call.repeats, kept=kept, sliced=sliced, owned=owned)

    def argument(x: Any) -> Any:
        return run.operands[x].tensor if isinstance(x, Array) else torch.device("cpu") if x is DEVICE else x

    args, kwargs = map_leaves(argument, (call.args, call.kwargs))
    if run.outs:
        kwargs["out"] = tuple(out.tensor for out in run.outs) if call.several_outs else run.outs[0].tensor
    if isinstance(device, KernelDevice):
        lines = kernel_script.statements(device, run, names)
    elif path := source.path_of(call.function, call.op.name):
        lines = [f"result = {names.call(path, args, kwargs)}"]
    else:
        lines = source.statements(call.function, args, kwargs, names)
        if call.op.traits.without_cudnn:
            lines.insert(0, "torch.backends.cudnn.enabled = False")
    storages = [
        variables[id(x)] + ("" if x.layout is PLAIN else "_storage")
        for x in run.operands.values()
        if not x.operand.host
    ]
    return operands, _in_its_place(call.place, lines, storages) if device else lines


def _in_its_place(place: Place, lines: list[str], storages: Sequence[str]) -> list[str]:
    if place is Place.CURRENT:
        return lines
    other = "torch.accelerator.device_index((device.index + 1) % torch.accelerator.device_count())"
    context = other if place is Place.OTHER_DEVICE else f"on_a_side_stream({', '.join(storages)})"
    return [f"with {context}:", *(f"    {line}" for line in lines)]


def _body(device: Device, claims: Claims, witness: Witness, earlier: Sequence[Call]) -> list[str]:
    symptom, checks = witness.mismatch.symptom, ["read_back(result)"]
    if symptom not in (*_JUST_RUN, Symptom.NOT_RAISED):
        checks = Assertions(device, claims, witness, _variables(witness.run)).lines() if witness.run else []
        if isinstance(device, KernelDevice) and device.is_guarded and symptom is Symptom.OUTSIDE_VIEW:
            checks.insert(0, kernel_script.GUARD_CHECK)
        if not any(re.match(r"assert |check\(|unchanged\(", line) for line in checks):
            raise source.UnscriptableError("nothing that torch alone can check is wrong")
    lines = []
    barrier = [f"{claims.profile.barrier.replace(':', '.')}()"] if claims.profile.barrier else []
    for call in earlier:
        operands, calls = _call(call, witness.reference.outputs, "", device)
        lines += ["# An earlier call, of which the backend may keep something.", *operands, *calls]
        lines += [*barrier, ""]
    operands, calls = _call(witness.call, witness.reference.outputs, "\n".join(checks), device)
    calls += barrier
    if symptom is not Symptom.NOT_RAISED and not isinstance(witness.reference.result, Raises):
        return [*lines, *operands, *calls, *checks]
    refusal = ["except Exception as error:", '    print("refused:", error)']
    if witness.reference.result != Raises(may_return=True):
        refusal += ["else:", '    raise AssertionError("the call is invalid, but it returned")']
    return [*lines, *operands, "try:", *(f"    {line}" for line in (*calls, *checks)), *refusal]


def transcript(name: str, call: Call, outputs: Sequence[Any]) -> str | None:
    """Source that makes a call for the sake of what it leaves behind."""
    try:
        operands, calls = _call(call, outputs, "")
    except source.UnscriptableError:
        return None
    attempt = [
        "try:",
        *(f"    {line}" for line in (*calls, "read_back(result)")),
        "except Exception as error:",
    ]
    comment = f"# The failure needs this earlier call, from {printable(name)}."
    return "\n".join([comment, *operands, *attempt, '    print("the earlier call raised:", error)', ""])


def _preamble(device: Device, imports: Sequence[str], body: str) -> Iterator[str]:
    if "unpack(" in body:
        yield from ("import base64", "import zlib")
    if "on_a_side_stream(" in body:
        yield "import contextlib"
    if re.search(r"\b(inf|nan)\b", body):
        yield "from math import inf, nan"
    if isinstance(device, KernelDevice):
        yield from kernel_script.before_imports(device)
    yield "import torch"
    for module, _, function in (text.partition(":") for text in imports):
        is_name = all(part.isidentifier() for part in module.split("."))
        yield f"import {module}" if is_name else f"__import__({module!r})"
        if function:
            yield f"{module}.{function}()"
    if isinstance(device, KernelDevice):
        yield from kernel_script.definitions(device, body)
    yield f"\ndevice = torch.device({str(device.torch)!r})"
    yield from undone
    if device.torch.type == "cuda":
        yield "torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False"
        for half in ("fp16", "bf16"):
            yield f"torch.backends.cuda.matmul.allow_{half}_reduced_precision_reduction = False"
    yield from (
        f"\n{text}".rstrip() for name, text in _HELPERS.items() if re.search(rf"(?<![\w.]){name}\(", body)
    )


def script(
    heading: Sequence[str],
    device: Device,
    claims: Claims,
    imports: Sequence[str],
    witness: Witness,
    earlier: Sequence[Call] = (),
    *,
    prelude: str = "",
    looped: bool = False,
) -> str | None:
    """None if there can be none. The source `prelude` and the calls `earlier` have to come first."""
    try:
        body = "\n".join(_body(device, claims, witness, earlier))
    except source.UnscriptableError:
        return None
    if looped:
        body = f"for _ in range({_ROUNDS}):\n{textwrap.indent(body, '    ')}"
    return assembled(heading, device, claims, imports, f"{prelude}\n{body}" if prelude else body)


def assembled(
    heading: Sequence[str], device: Device, claims: Claims, imports: Sequence[str], body: str
) -> str | None:
    """`body` with its heading, imports and helpers; None if that is too long."""
    # An id stays in one piece, so that it can be copied.
    wrapper = textwrap.TextWrapper(106, "# ", "#   ", break_long_words=False, break_on_hyphens=False)
    comments = (wrapper.fill(printable(x)) for x in heading)
    # The first two lines are ours, since Python would obey a `coding:` in a backend's text there.
    start = ["# Written by Torchstone. It fails while the bug is there.", "#", *comments]
    if claims.profile.barrier and (module := claims.profile.barrier.partition(":")[0]) not in imports:
        imports = [*imports, module]
    text = "\n".join([*start, *_preamble(device, imports, body), "\n", body, 'print("passed")\n'])
    return text if len(text) <= MOST_BYTES else None
