"""The two ways in which a function reaches a compiler: `torch.compile` and `torch.export`."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from torchstone.profile.model import Profile
from torchstone.support.compile import exporting
from torchstone.support.compile.compilers import INDUCTOR

Function = Callable[..., Any]


class NotCompiledError(Exception):
    """The compiler was never asked, or does not exist. That is not PyTorch's fault, whatever the call."""


@dataclass(frozen=True)
class Dynamo:
    #: A registered name, or `module:function`.
    backend: str

    @property
    def control(self) -> "Dynamo":
        """What PyTorch does with a function before most compilers see it, and nothing more."""
        return Dynamo("aot_eager")

    @property
    def module(self) -> str | None:
        """What a script must import."""
        return self.backend.partition(":")[0] if ":" in self.backend else None

    def _resolved(self) -> Any:
        try:
            if self.module:
                return pkgutil.resolve_name(self.backend)
            lookup: Any = torch._dynamo.lookup_backend
            lookup(self.backend)
        except Exception as error:
            raise NotCompiledError(f"the profile's compiler, {self.backend!r}, is not there") from error
        return self.backend

    def compile(self, function: Function, *, dynamic: bool | None) -> Function:
        def traced(*args: Any) -> Any:
            return function(*args), torch.compiler.is_compiling()

        compiled = torch.compile(traced, backend=self._resolved(), fullgraph=True, dynamic=dynamic)

        def run(*args: Any) -> Any:
            """Past its limit of recompilations, or when switched off, Dynamo may just call the function."""
            result, was_compiled = compiled(*args)
            if not was_compiled:
                raise NotCompiledError("torch.compile ran the function eagerly; is TORCHDYNAMO_DISABLE set?")
            return result

        return run

    def source(self, *, dynamic: bool) -> str:
        """Statements that make `compiled` of `function`."""
        backend = self.backend.replace(":", ".") if self.module else repr(self.backend)
        return f"compiled = torch.compile(function, backend={backend}, fullgraph=True, dynamic={dynamic})"


@dataclass(frozen=True)
class Export:
    #: `module:function`, which takes an `ExportedProgram` and returns a callable.
    function: str

    @property
    def control(self) -> "Export":
        return Export(f"{__name__}:_uncompiled")

    @property
    def module(self) -> str:
        return self.function.partition(":")[0]

    def compile(self, function: Function, *, dynamic: bool | None) -> Function:
        try:
            compiler = pkgutil.resolve_name(self.function)
        except Exception as error:
            raise NotCompiledError(
                f"the profile's export_compiler, {self.function!r}, is not there"
            ) from error
        return exporting.Exported(function, compiler, dynamic=bool(dynamic))

    def source(self, *, dynamic: bool) -> str:
        compiler = self.function.replace(":", ".")
        definition = inspect.getsource(exporting.Exported)
        made = f"compiled = Exported(function, {compiler}, dynamic={dynamic})"
        return f"from typing import Any\n\n{definition}\n{made}"


Frontend = Dynamo | Export


def _uncompiled(program: torch.export.ExportedProgram) -> Function:
    return program.run_decompositions({}).module()


def frontend_of(profile: Profile) -> Frontend:
    return (
        Export(profile.export_compiler) if profile.export_compiler else Dynamo(profile.compiler or INDUCTOR)
    )
