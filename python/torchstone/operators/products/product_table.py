"""The operands of each product, written with one letter for each dimension."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torchstone.operators import Array, Call, Operator, dtypes

#: `k` is always summed over. A digit is a size, and `-` a 0-dim operand.
SIZES = {"a": 2, "b": 3, "c": 4, "m": 5, "n": 7, "k": 19}

#: The operands' dimensions, alone or with keywords.
Form = str | tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Product:
    #: The plain call, on which sizes and values are varied.
    plain: Form
    #: Typical calls that come before the plain one.
    general: Sequence[Form] = ()
    others: Sequence[Form] = ()
    invalid: Sequence[Form] = ()
    #: The position of the operand that is added to the product.
    addend: int | None = None
    #: Takes `alpha` and `beta`.
    scaled: bool = False
    #: The dimension that is first in the result, if it is first wherever an operand has it.
    rows: str | None = "m"
    #: Backends write a kernel for it, where the others come down to these.
    kernel: bool = False
    #: Takes operands of different dtypes.
    promotes: bool = False
    #: Takes its operands as one list.
    listed: bool = False
    #: The greatest size of a dimension for which PyTorch launches one kernel an index.
    looped: Mapping[str, int] = field(default_factory=dict)

    @property
    def dims(self) -> list[str]:
        return sorted(filter(str.isalpha, set(letters(self.plain))))

    def factors(self, operands: Sequence[Array]) -> list[int]:
        return [position for position in range(len(operands)) if position != self.addend]

    def call(self, label: str, operands: Sequence[Array], form: Form | None = None, **keywords: Any) -> Call:
        form = form or self.plain
        keywords = ({} if isinstance(form, str) else form[1]) | keywords
        if not self.listed:
            return Call(label, *operands, **keywords)
        return Call(label, list(operands), *keywords.values())


def letters(form: Form) -> str:
    return form if isinstance(form, str) else form[0]


def label_of(form: Form) -> str:
    keywords = {} if isinstance(form, str) else form[1]
    return ",".join([*letters(form).split(), *(f"{key}={value}" for key, value in keywords.items())])


def operands_of(form: Form, make: Callable[[tuple[int, ...]], Array], **sizes: int) -> list[Array]:
    known = SIZES | sizes
    words = [word.strip("-") for word in letters(form).split()]
    return [make(tuple(known[c] if c.isalpha() else int(c) for c in word)) for word in words]


def scalars(dtype: torch.dtype) -> dict[str, Any]:
    """An `alpha` and a `beta` that are neither 0 nor 1, as far as the dtype has such values."""
    if dtype.is_complex:
        return {"alpha": 0.6 - 1.3j, "beta": -1.7 + 0.4j}
    if dtypes.is_inexact(dtype):
        return {"alpha": 0.6, "beta": -1.7}
    return {"alpha": True, "beta": True} if dtype == torch.bool else {"alpha": 3, "beta": 2}


def _equation(text: str, shapes: str | None = None) -> Form:
    return shapes or text.partition("->")[0].replace(",", " "), {"equation": text}


def _swapped(forms: Sequence[str]) -> list[str]:
    return [" ".join(reversed(form.split())) for form in forms]


_MATMULS = ("abmk bkn", "bmk kn", "mk k", "k bkn")
_MORE_MATMULS = (
    *("k k", "k kn", "mk kn", "bmk k", "mk bkn", "1mk bkn", "bmk 1kn", "a1mk bkn", "b1k bk1", "bm1 b1n"),
    *("a1a1abmk a1a1kn", "0mk kn", "0mk 1kn", "bm0 0n", "0 0"),
)
_BAD_MATMULS = ("mk mn", "k m", "mk m", "amk bkn", "- k", "m1 kn")
_CROSSES = (("a3mn a3mn", {"dim": 1}), ("3m3 3m3", {"dim": -1}))
_MORE_CROSSES = ("3 3", ("13 m3", {"dim": 1}), ("m13 1n3", {"dim": 2}), ("3m 3m", {"dim": -2}), "33 33")
_BAD_CROSSES = ("m2 m2", "m3 n3", "m3 m1", ("m3 m3", {"dim": 0}), ("m3 m3", {"dim": 2}))
_DOT = Product("k k", invalid=("k m", "k 1", "mk k", "- -"), rows=None, kernel=True)

PRODUCTS = {
    "mm": Product("mk kn", invalid=("mk mn", "m1 kn", "k kn", "bmk kn"), kernel=True),
    "bmm": Product("bmk bkn", invalid=("bmk bmn", "bmk akn", "bmk 1kn", "mk kn"), rows="b", kernel=True),
    "bmm.triton_optimized": Product("bm1 b1n", invalid=("bm1 a1n",), rows="b"),
    "mv": Product("mk k", invalid=("mk m", "mk 1", "k k", "mk k1"), kernel=True),
    "dot": _DOT,
    "vdot": _DOT,
    "addmm": Product(
        "mn mk kn",
        general=("mn mk kn", "n mk kn"),
        others=("m1 mk kn", "1n mk kn", "1 mk kn", "- mk kn", "n m0 0n", "n 1k kn", "m mk km"),
        invalid=("mn mk mn", "m mk kn", "bmn mk kn", "mn 1k kn", "mn k kn"),
        addend=0,
        scaled=True,
        kernel=True,
    ),
    "addmm.decomposed": Product("mn mk kn", others=("n mk kn",), invalid=("mn mk mn",), addend=0),
    "addmv": Product(
        "m mk k",
        general=("m mk k",),
        others=("1 mk k", "- mk k", "m m0 0", "1 m0 0"),
        invalid=("m mk m", "n mk k", "m1 mk k", "m k k"),
        addend=0,
        scaled=True,
        kernel=True,
    ),
    "baddbmm": Product(
        "bmn bmk bkn",
        general=("bmn bmk bkn", "n bmk bkn"),
        others=("mn bmk bkn", "b1n bmk bkn", "bm1 bmk bkn", "- bmk bkn", "n bm0 b0n", "b22 b23 b32"),
        invalid=("bmn bmk bmn", "bmn bmk akn", "amn bmk bkn", "mn mk kn"),
        addend=0,
        scaled=True,
        rows="b",
        kernel=True,
    ),
    "addbmm": Product(
        "mn bmk bkn",
        general=("mn bmk bkn",),
        others=("n bmk bkn", "m1 bmk bkn", "- bmk bkn", "mn 0mk 0kn", "n bm0 b0n"),
        invalid=("mn bmk bmn", "mn bmk akn", "m bmk bkn", "mn mk kn"),
        addend=0,
        scaled=True,
        rows=None,
        looped={"b": 257},
    ),
    "addr": Product(
        "mk m k",
        general=("mk m k",),
        others=("k m k", "m1 m k", "- m k"),
        invalid=("km m k", "mk m1 k", "bmk m k"),
        addend=0,
        scaled=True,
        promotes=True,
    ),
    "matmul": Product("bmk bkn", _MATMULS, _MORE_MATMULS, _BAD_MATMULS, rows="b", kernel=True),
    "__rmatmul__": Product(
        "kn mk", _swapped(_MATMULS[:1]), _swapped(_MATMULS[1:] + _MORE_MATMULS), _swapped(_BAD_MATMULS)
    ),
    "nn.functional.linear": Product(
        "mk nk n",
        general=("abmk nk n", "bmk nk"),
        others=("k nk n", "k nk", "mk nk", "bmk nk n", "mk k", "bm0 n0 n", "b0k nk n", "mk nk -", "mk nk 1"),
        invalid=("mk nm n", "mk nk m", "- nk", "mk bnk"),
        addend=2,
        kernel=True,
    ),
    "nn.functional.bilinear": Product(
        "mk mb nkb n",
        general=("acmk acmb nkb n", "mk mb nkb"),
        others=("k b nkb n", "k b nkb"),
        invalid=("mk mb nbk n", "mk nb nkb n", "mk mb nkb m", "amk mb nkb"),
        addend=3,
        looped={"n": 257},
    ),
    "outer": Product("m k", invalid=("mn k", "m -"), promotes=True),
    "kron": Product(
        "ma bn",
        general=("abab baba",),
        others=("m n", "m bn", "abm n", "- mn", "mn -", "- -", "m0 bn"),
        promotes=True,
    ),
    "inner": Product("mk nk", ("abmk nk",), ("k k", "k bnk", "- mn", "mn -", "- -"), ("mk kn", "k 1")),
    "linalg.vecdot": Product(
        "mk mk",
        general=(("akbm akbm", {"dim": 1}),),
        others=("k k", "mk k", "m1 mk", "b1k mk", ("km k1", {"dim": -2}), ("bkm m", {"dim": 0})),
        invalid=("mk mn", "k m", ("mk mk", {"dim": 2})),
    ),
    "cross": Product("m3 m3", _CROSSES, (*_MORE_CROSSES, "m3n3 m3n3"), _BAD_CROSSES),
    "linalg.cross": Product("m3 m3", _CROSSES, (*_MORE_CROSSES, "m3n3 m3n3"), (*_BAD_CROSSES, "3m 3m")),
    "tensordot": Product(
        ("mk kn", {"dims": 1}),
        general=(("akmb bnk", {"dims": ([3, 1], [0, 2])}), "mbk bkn"),
        others=(
            "bk bk",
            ("m bn", {"dims": 0}),
            ("km nk", {"dims": ([-2], [-1])}),
            ("m1 kn", {"dims": 1}),
            ("ab mn", {"dims": ([], [])}),
        ),
        invalid=("mbk kbn", ("mk kn", {"dims": 3}), ("mk kn", {"dims": ([1], [0, 1])})),
    ),
    "linalg.multi_dot": Product(
        "mk kb bn",
        general=("mk kb bn na",),
        others=("mk kn", "k kn nb", "mk kn n", "k kn n", "k k", "ak kb bk", "ka ak ka", "ma ak kb bc ca an"),
        invalid=("mk", "mk mn", "mk k kn", "bmk kn", "mk kn bm"),
        listed=True,
    ),
    "einsum": Product(
        _equation("bmk,bkn->bmn"),
        general=(_equation("abmk,abnk->bamn"), _equation("mk,kb,nb->nm")),
        others=(
            *map(_equation, ("k,k", "m,n", "mk,kn", "nk,km", "mk,mk->mk", "mk,mk->", "bmk,k->mb")),
            *map(_equation, ("mn->nm", "nm", "mm", "mm->m", "mk->m", "bmm->b", "mbm->mb", "bn,anm,bm->ba")),
            _equation("...mk,...kn->...mn", "a1mk bkn"),
            _equation("m...k,k...", "mabk kb"),
            _equation("a B, B A", "mk kn"),
            _equation(",m->m", "- m"),
            _equation("...k->...", "abk"),
        ),
        invalid=(
            *(_equation("mk,kn->mn", shapes) for shapes in ("mk mn", "bmk kn", "mk")),
            *(_equation(text, "mk") for text in ("mk->n", "mk->mm", "mm", "m?")),
        ),
        rows="b",
        listed=True,
    ),
}


def product_of(op: Operator) -> Product:
    return PRODUCTS.get(op.full_name) or PRODUCTS[op.name]
