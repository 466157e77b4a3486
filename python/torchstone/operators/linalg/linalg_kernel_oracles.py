"""These kernels have the oracles of their public operators."""

from torchstone.operators import oracle
from torchstone.operators.linalg.solver_oracles import cholesky_solve
from torchstone.operators.linalg.spectral_oracles import eigvals

oracle("aten._cholesky_solve_helper")(cholesky_solve)
oracle("aten._linalg_eigvals")(eigvals)
