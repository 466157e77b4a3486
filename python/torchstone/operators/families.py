"""Finds the families. Their `*_calls` modules load with the catalogue, and the others with the oracles."""

from functools import cache

from torchstone.catalogue import aten, opinfo
from torchstone.catalogue.operator import Operator
from torchstone.core.discovery import import_all


@cache
def catalogue() -> dict[str, Operator]:
    """Every operator of the installed torch by its full name, in that order."""
    infos, found = opinfo.database(), dict[str, Operator]()
    import_all("torchstone.operators", "_calls")
    for op in sorted((Operator(info, found) for info in (*infos, *aten.installed())), key=repr):
        found[op.full_name] = op
    return found


def load_oracles() -> None:
    import_all("torchstone.operators")
