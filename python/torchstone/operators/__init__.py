"""One directory for each family of operators, and here all that a family imports: see docs/extending.md."""

from torchstone.accuracy import bounds
from torchstone.accuracy.bounds import dot_error, gamma, quantum, roundoff, sum_error, summed
from torchstone.accuracy.budgets import budgeted, budgets, precise
from torchstone.accuracy.compare import check_close, check_true
from torchstone.accuracy.expected import (
    Expected,
    Mismatch,
    Reference,
    Satisfies,
    Unverifiable,
    anything,
    exact,
    within,
)
from torchstone.accuracy.nonfinite import finite_part, spoiled
from torchstone.accuracy.statistics import Ranks, uniform
from torchstone.accuracy.stepwise import Step
from torchstone.catalogue import sizes
from torchstone.catalogue.aten import Aten, AtenFamily
from torchstone.catalogue.bulk import terms, tiled
from torchstone.catalogue.calls import DEVICE, Call, Form, Spelling
from torchstone.catalogue.dimensions import Dim
from torchstone.catalogue.draw import Draw, Size
from torchstone.catalogue.family import Axis, Calls, Family, extra_calls
from torchstone.catalogue.limitations import NOT_WRITTEN, SAVES_TIME, Limitation, leave_out
from torchstone.catalogue.operator import Operator
from torchstone.catalogue.oracles import Oracle, oracle
from torchstone.catalogue.picking import Batch, Kind, Pick
from torchstone.catalogue.spaces import space
from torchstone.catalogue.traits import Traits, describe
from torchstone.catalogue.values import every_value, special_values, with_special_values
from torchstone.core import dtypes, ids, layouts, numerics
from torchstone.core.arrays import Array, array, decode, encode, leaves, map_leaves
from torchstone.core.dtypes import Data, Values
from torchstone.core.layouts import (
    DENSE,
    MISALIGNED,
    OFFSET,
    PLAIN,
    STRIDED,
    TRANSPOSED,
    Layout,
    Shape,
    explicit,
)
from torchstone.core.placement import storage_of
from torchstone.core.promotion import BFLOAT16_WITH_COMPLEX, category, complex_of, result_type, to_float
from torchstone.core.vocabulary import Capability, OracleKind
from torchstone.operators.families import catalogue, load_oracles
from torchstone.operators.references import oracle_of, reference
