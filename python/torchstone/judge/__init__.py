"""Runs subcases and judges them. A suite imports from this module, and from its own part of `support`."""

from torchstone.accuracy.bounds import dotted, gamma, summed
from torchstone.accuracy.compare import check_close, check_equal, check_true, compare
from torchstone.accuracy.expected import Mismatch, Reference, exact, within, within_ulp
from torchstone.accuracy.statistics import Ranks, independent, uniform
from torchstone.accuracy.stepwise import Step
from torchstone.catalogue import opinfo, variants
from torchstone.catalogue.calls import Call, Form
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.values import every_value, with_outliers
from torchstone.core import dtypes, ids, layouts
from torchstone.core.arrays import array, bits_of, read, tensor_of
from torchstone.core.placement import poison
from torchstone.core.vocabulary import Capability, Level, OracleKind, Symptom
from torchstone.judge.scope import each, of_models, once, operators
from torchstone.judge.tensors import check_tensor
from torchstone.operators import catalogue, reference
from torchstone.operators.gradients.gradient_oracles import backward, backward_of_rows, forward
from torchstone.operators.outliers import keeping_nan
