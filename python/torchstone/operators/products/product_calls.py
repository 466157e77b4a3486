"""Matrix, vector and tensor products."""

from collections.abc import Sequence
from functools import partial

from torchstone.operators import SAVES_TIME, Limitation, Traits, describe, leave_out
from torchstone.operators.products.product_family import LongProduct, Product, Signature


def _equation(text: str, shapes: str | None = None) -> Signature:
    return shapes or text.partition("->")[0].replace(",", " "), {"equation": text}


def _swapped(signatures: Sequence[str]) -> list[str]:
    return [" ".join(reversed(x.split())) for x in signatures]


_MATMULS = ("abmk bkn", "bmk kn", "mk k", "k bkn")
_MORE_MATMULS = (
    *("k k", "k kn", "mk kn", "bmk k", "mk bkn", "1mk bkn", "bmk 1kn", "a1mk bkn", "b1k bk1", "bm1 b1n"),
    *("a1a1abmk a1a1kn", "0mk kn", "0mk 1kn", "bm0 0n", "0 0"),
)
_BAD_MATMULS = ("mk mn", "k m", "mk m", "amk bkn", "- k", "m1 kn")
_CROSSES = (("a3mn a3mn", {"dim": 1}), ("3m3 3m3", {"dim": -1}))
_MORE_CROSSES = ("3 3", ("13 m3", {"dim": 1}), ("m13 1n3", {"dim": 2}), ("3m 3m", {"dim": -2}), "33 33")
_BAD_CROSSES = ("m2 m2", "m3 n3", "m3 m1", ("m3 m3", {"dim": 0}), ("m3 m3", {"dim": 2}))
_MORE_KRONS = ("m n", "m bn", "abm n", "- mn", "mn -", "- -", "m0 bn")
_with_alpha_beta = partial(Product, addend=0, takes_alpha_beta=True)
_DOT = LongProduct("k k", invalid=("k m", "k 1", "mk k", "- -"), rows=None, kernel=True)

_PRODUCTS = {
    "mm": LongProduct("mk kn", invalid=("mk mn", "m1 kn", "k kn", "bmk kn"), kernel=True),
    "bmm": Product("bmk bkn", invalid=("bmk bmn", "bmk akn", "bmk 1kn", "mk kn"), rows="b", kernel=True),
    "bmm.triton_optimized": Product("bm1 b1n", invalid=("bm1 a1n",), rows="b"),
    "mv": LongProduct("mk k", invalid=("mk m", "mk 1", "k k", "mk k1"), kernel=True),
    "dot": _DOT,
    "vdot": _DOT,
    "addmm": _with_alpha_beta(
        "mn mk kn",
        general=("mn mk kn", "n mk kn"),
        others=("m1 mk kn", "1n mk kn", "1 mk kn", "- mk kn", "n m0 0n", "n 1k kn", "m mk km"),
        invalid=("mn mk mn", "m mk kn", "bmn mk kn", "mn 1k kn", "mn k kn"),
        kernel=True,
    ),
    "addmm.decomposed": Product("mn mk kn", others=("n mk kn",), invalid=("mn mk mn",), addend=0),
    "addmv": _with_alpha_beta(
        "m mk k",
        general=("m mk k",),
        others=("1 mk k", "- mk k", "m m0 0", "1 m0 0"),
        invalid=("m mk m", "n mk k", "m1 mk k", "m k k"),
        kernel=True,
    ),
    "baddbmm": _with_alpha_beta(
        "bmn bmk bkn",
        general=("bmn bmk bkn", "n bmk bkn"),
        others=("mn bmk bkn", "b1n bmk bkn", "bm1 bmk bkn", "- bmk bkn", "n bm0 b0n", "b22 b23 b32"),
        invalid=("bmn bmk bmn", "bmn bmk akn", "amn bmk bkn", "mn mk kn"),
        rows="b",
        kernel=True,
    ),
    "addbmm": _with_alpha_beta(
        "mn bmk bkn",
        general=("mn bmk bkn",),
        others=("n bmk bkn", "m1 bmk bkn", "- bmk bkn", "mn 0mk 0kn", "n bm0 b0n"),
        invalid=("mn bmk bmn", "mn bmk akn", "m bmk bkn", "mn mk kn"),
        rows=None,
        looped="b",
    ),
    "addr": _with_alpha_beta(
        "mk m k",
        general=("mk m k",),
        others=("k m k", "m1 m k", "- m k"),
        invalid=("km m k", "mk m1 k", "bmk m k"),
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
        looped="n",
    ),
    "outer": Product("m k", invalid=("mn k", "m -"), promotes=True),
    "kron": Product("ma bn", ("abab baba",), _MORE_KRONS, promotes=True),
    "inner": Product("mk nk", ("abmk nk",), ("k k", "k bnk", "- mn", "mn -", "- -"), ("mk kn", "k 1")),
    "linalg.vecdot": LongProduct(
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
        takes_list=True,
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
        takes_list=True,
    ),
}
for _name, _product in _PRODUCTS.items():
    _product.register(_name)
leave_out(Limitation("errors", "any two tensors are valid operands"), "kron")
leave_out(Limitation("row-layouts", "its operands are vectors"), "outer")
_SPARSE = "the generic axes handle only dense tensors; the kinds suite tests sparse products"
describe(Traits(excluded=_SPARSE), "sparse.mm", "sparse.sampled_addmm")

_FEW_ROWS = Limitation("combinations", SAVES_TIME, part="more than 15 rows, unless explored")
leave_out(_FEW_ROWS, "addr", "einsum", "inner", "tensordot", "linalg.multi_dot", "nn.functional.bilinear")
_FEW_MATRICES = Limitation("combinations", SAVES_TIME, part="batches longer than 15, except in large calls")
leave_out(_FEW_MATRICES, "bmm", "baddbmm", "matmul")
_COMPOSED = Limitation(
    "combinations", SAVES_TIME, part="more than 15 rows, columns or matrices, unless explored"
)
leave_out(_COMPOSED, "__rmatmul__", "addbmm", "addmm.decomposed")
leave_out(
    Limitation("combinations", "matmul's space has them", part="vectors of weights"), "nn.functional.linear"
)
