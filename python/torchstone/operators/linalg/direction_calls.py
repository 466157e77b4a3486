"""The directions in which matrices are differentiated, where they must keep a structure."""

from torchstone.operators import Array, Call, Data, Traits, describe
from torchstone.operators.linalg.matrix_parts import adjoint, hermitian_from, triangle


def _factor_direction(call: Call, operand: Array, direction: Data) -> Data:
    """A Cholesky factor stays triangular, with a real diagonal."""
    upper = call.kwargs["upper"]
    return direction if operand.broadcastable else triangle(hermitian_from(direction, upper), upper)


describe(Traits(direction=_factor_direction), "cholesky_solve", "cholesky_inverse")
_HERMITIAN = Traits(direction=lambda call, operand, direction: (direction + adjoint(direction)) / 2)
describe(_HERMITIAN, "cholesky", "linalg.cholesky", "linalg.cholesky_ex")
describe(_HERMITIAN, "linalg.eigh", "linalg.eigvalsh", "linalg.pinv.hermitian")
