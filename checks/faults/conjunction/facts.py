"""Facts about a call of a kernel, such as real kernels dispatch on.

A fact is a Python expression in the schema's argument names, such as `mat1.size(-1)>=315`. A leading `!`
negates it. It is false of a call in which it cannot be evaluated.
"""

from dataclasses import dataclass
from functools import cache

import torch

from faults.kit import is_last, repeats
from torchstone.core import dtypes

_DTYPE_CLASSES = {
    "is_16_bit": lambda dtype: dtype in (torch.float16, torch.bfloat16),
    "is_integral": lambda dtype: not (dtype.is_floating_point or dtype.is_complex),
    "is_complex": lambda dtype: dtype.is_complex,
}
_LAYOUTS = {
    "is_transposed": lambda x: x.stride(-2) == 1 and x.stride(-1) > 1 and min(x.shape[-2:]) > 1,
    "is_channels_last": is_last,
    "has_stride_0": repeats,
}
_VALUES = {"has_nan": lambda x: bool(x.isnan().any()), "has_inf": lambda x: bool(x.isinf().any())}
_NAMES = {
    "__builtins__": {},
    **{dtypes.name_of(dtype): dtype for dtype in dtypes.ALL},
    **_DTYPE_CLASSES,
    **_LAYOUTS,
    **_VALUES,
    "has": lambda x: x is not None,
    "is_number": lambda x: isinstance(x, int | float | complex),
    "is_innermost": lambda dim, x: dim % x.ndim == x.ndim - 1,
    "largest": max,
    "length": len,
}
#: The kinds of fact, with weights. Public reports most often name sizes, and layouts other than contiguous.
_KINDS = {
    **dict.fromkeys(("size", "layout"), 4),
    **dict.fromkeys(("dtype", "rank", "multiple", "optional", "argument", "form", "value"), 2),
    "contiguous": 1,
}
#: Kernels have paths for these values of a real scalar. Of others they ask only the class.
_SPECIAL = (0, 1, -1, 2, 3, 0.5, -0.5)
_WIDTHS = (8, 16, 32, 64)


@dataclass(frozen=True)
class Fact:
    text: str
    kind: str
    #: What it says something about. Two facts of a trigger never share a topic.
    topics: frozenset
    #: Topics about which it gives something away, so that no other fact may have them.
    reveals: frozenset = frozenset()
    #: It is not true of every call if some call makes this false. By default, the fact itself.
    probe: str | None = None

    def is_independent_of(self, other):
        return not (self.topics & (other.topics | other.reveals) or other.topics & self.reveals)


def _fact(text, kind, topics, reveals=(), probe=None):
    return Fact(text, kind, frozenset(topics), frozenset(reveals), probe)


def form_of(signature):
    if len(signature.read) < len(signature.names):
        return "out"
    return "inplace" if signature.name.partition(".")[0].endswith("_") else "function"


@cache
def _compiled(text):
    return compile(f"not {text[1:]}" if text.startswith("!") else text, "<fact>", "eval")


def _value(text, names):
    try:
        return eval(_compiled(text), _NAMES, names)
    except (AttributeError, IndexError, NameError, RuntimeError, TypeError, ValueError, ZeroDivisionError):
        return None


def _names(k):
    return k.given | {"type": k.type, "form": form_of(k.signature)}


def all_hold(texts, k):
    names = _names(k)
    return all(_value(text, names) is True for text in texts)


def belied_by(facts, k):
    """A missing operand belies nothing: `bias.ndim==1` says no more than that there is a bias."""
    names = _names(k)
    return [fact for fact in facts if _value(fact.probe or fact.text, names) is False]


def admits(texts, dtype):
    """Whether a kernel of this dtype can meet the facts."""
    about_type = [text for text in texts if text.startswith("type==") or text.endswith("(type)")]
    return all(_value(text, {"type": dtype}) for text in about_type)


def _threshold(rng, size):
    """At most `size`, and half the time a power of two. Many layouts imply a size of 2, so more than that."""
    drawn = rng.randint(3, size)
    return max(3, 1 << drawn.bit_length() - 1) if rng.random() < 0.5 else drawn


def _at_least(rng, text, size, sizes, reveals):
    """A multiple of 16, say, is at least 16, so a threshold that low would add nothing to it."""
    threshold = _threshold(rng, size)
    low = [("at least", each, width) for each in sizes for width in _WIDTHS if threshold <= width]
    return _fact(f"{text}>={threshold}", "size", [*(("extent", each) for each in sizes), *low], reveals)


def _ranks(count):
    return [f"rank>={rank}" for rank in range(count + 1)]


def _of_size(rng, text, size, reveals):
    """Equal sizes count as one quantity: in a product, say, two operands have the inner size."""
    extent, residue, varies = ("extent", size), ("residue", size), f"{text}=={size}"
    if size == 1:
        yield _fact(varies, "size", [extent, residue], reveals)
        return
    if size >= 3:
        yield _at_least(rng, text, size, [size], reveals)
    if size <= 32:
        yield _fact(f"{text}<={rng.randint(size, 2 * size)}", "size", [extent, residue], reveals, varies)
    width = rng.choice(_WIDTHS)
    if size % width:
        yield _fact(f"{text}%{width}!=0", "multiple", [residue], reveals, varies)
    else:
        yield _fact(f"{text}%{width}==0", "multiple", [residue], [*reveals, ("at least", size, width)])


def _of_layout(name, x, reveals):
    topic = [("layout", name)]
    if x.is_contiguous():
        yield _fact(f"{name}.is_contiguous()", "contiguous", topic, reveals)
    else:
        yield _fact(f"!{name}.is_contiguous()", "layout", topic, [*reveals, *_ranks(1)])
        yield _fact(f"{name}.stride(-1)!=1", "layout", topic, [*reveals, *_ranks(1)])
    for predicate in _LAYOUTS:
        ranks = ["rank"] if predicate == "is_channels_last" else _ranks(2)
        yield _fact(f"{predicate}({name})", "layout", topic, [*reveals, *ranks])
    yield _fact(f"{name}.storage_offset()>0", "layout", [("offset", name)], reveals)
    yield _fact(f"{name}.storage_offset()%8!=0", "layout", [("offset", name)], reveals)


def _of_tensor(rng, k, name, x, reveals):
    yield _fact(f"{name}.ndim=={x.ndim}", "rank", ["rank"], reveals)
    if x.ndim >= 2:
        least = rng.randint(2, x.ndim)
        yield _fact(f"{name}.ndim>={least}", "rank", ["rank", f"rank>={least}"], reveals)
    if x.dtype != k.type:
        yield _fact(f"{name}.dtype=={dtypes.name_of(x.dtype)}", "dtype", ["dtype"], reveals)
    # Leading dimensions are counted from the front, and the last two from the back.
    for dim in range(x.ndim):
        label = dim - x.ndim if dim >= max(x.ndim - 2, 1) else dim
        needed = _ranks(-label if label < 0 else label + 1)
        yield from _of_size(rng, f"{name}.size({label})", x.size(dim), [*reveals, *needed])
    if x is k.first and type(dim := k.given.get("dim")) is int and -x.ndim <= dim < x.ndim:
        yield from _of_size(rng, f"{name}.size(dim)", x.size(dim), reveals)
        for sign, ranks in (("", []), ("!", _ranks(2))):
            yield _fact(f"{sign}is_innermost(dim,{name})", "argument", [("argument", "dim")], ranks)
    if x.ndim > 1 and x.numel() >= 64:
        yield _at_least(rng, f"{name}.numel()", x.numel(), [*x.shape, x.numel()], reveals)
    yield from _of_layout(name, x, reveals)
    if name in k.signature.read and x.is_floating_point():
        for predicate in _VALUES:
            yield _fact(f"{predicate}({name})", "value", ["value"], reveals)


def _of_scalar(rng, name, value, reveals):
    topics = [("argument", name)]
    if isinstance(value, bool | str):
        # In evaluation, a norm must have running statistics.
        needs = ["optional"] if name.startswith("train") else []
        yield _fact(f"{name}=={value!r}", "argument", topics, [*reveals, *needs])
    elif name.startswith("dim") or name == "diagonal":
        ranks = _ranks(-value if value < 0 else value + 1)
        yield _fact(f"{name}=={value}", "argument", topics, [*reveals, *ranks])
    elif isinstance(value, int) and value > 3:  # often a size over again
        yield _fact(f"{name}>={_threshold(rng, value)}", "argument", [*topics, ("extent", value)], reveals)
    else:
        classes = [f"=={value}"] if value in _SPECIAL else ["<0", ">1", "!=0", "!=1"]
        topics += [("extent", 1), ("residue", 1)] if name in ("N", "C", "HxW") else []
        yield from (_fact(f"{name}{test}", "argument", topics, reveals) for test in classes)


def _of_list(rng, k, name, items, reveals):
    topics = [("argument", name)]
    if all(isinstance(x, bool) for x in items):
        for index, value in enumerate(items):
            yield _fact(f"{name}[{index}]=={value}", "optional", ["optional"])
    elif all(isinstance(x, int) for x in items) and not name.startswith("dim"):
        yield from _of_scalar(rng, f"largest({name})", max(items), reveals)
    else:
        test = "==1" if len(items) == 1 else f">={rng.randint(2, len(items))}"
        ranks = _ranks(len(items)) if name.startswith(("dim", "indices")) else []
        yield _fact(f"length({name}){test}", "argument", topics, [*reveals, *ranks])
        if isinstance(items[0], torch.Tensor):
            yield from _of_tensor(rng, k, f"{name}[0]", items[0], reveals)
        elif name == "dim":
            operand = k.signature.names[0]
            for sign in ("", "!"):
                yield _fact(f"{sign}is_innermost(dim[-1],{operand})", "argument", topics, _ranks(2))


def _candidates(rng, k):
    yield _fact(f"type=={dtypes.name_of(k.type)}", "dtype", ["dtype"])
    yield from (_fact(f"{predicate}(type)", "dtype", ["dtype"]) for predicate in _DTYPE_CLASSES)
    yield from (_fact(f"form=={form!r}", "form", ["form"]) for form in ("out", "inplace"))
    for argument in k.signature.arguments:
        name, value = argument.name, k.given[argument.name]
        is_optional = "Optional" in argument.type.kind()
        reveals = ["form"] if argument.is_out else [("present", name)]
        if is_optional:
            sign = "!" if value is None else ""
            yield _fact(f"{sign}has({name})", "optional", ["optional", ("present", name)])
            reveals += ["optional"] if name.startswith("running") else []
        if isinstance(value, torch.Tensor):
            yield from _of_tensor(rng, k, name, value, reveals) if value.numel() else ()
        elif str(argument.type) == "Tensor":
            yield _fact(f"is_number({name})", "argument", [("argument", name)])
        elif isinstance(value, bool | int | float | str) and name != "memory_format":
            yield from _of_scalar(rng, name, value, reveals)
        elif isinstance(value, list | tuple) and value:
            yield from _of_list(rng, k, name, value, reveals)


def true_of(rng, k):
    """Facts about this call, with thresholds drawn at random."""
    return [fact for fact in _candidates(rng, k) if all_hold([fact.text], k)]


def conjoined(rng, facts):
    """Two to four independent facts, each of a kind drawn at random. Fewer if there are no more."""
    chosen = []
    for _ in range(rng.randint(2, 4)):
        facts = [fact for fact in facts if all(map(fact.is_independent_of, chosen))]
        if kinds := [kind for kind in _KINDS if any(fact.kind == kind for fact in facts)]:
            (kind,) = rng.choices(kinds, [_KINDS[kind] for kind in kinds])
            chosen.append(rng.choice([fact for fact in facts if fact.kind == kind]))
    # Those that read the data come last, where they are seldom evaluated.
    return sorted((fact.text for fact in chosen), key=lambda text: (text.startswith(tuple(_VALUES)), text))
