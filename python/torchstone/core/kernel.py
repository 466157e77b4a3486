"""The kernel that `torchstone check` judges, as results.json has it."""

import msgspec


class Kernel(msgspec.Struct, frozen=True, omit_defaults=True):
    function: str

    def lines(self) -> list[str]:
        """What stands beside the verdict."""
        return [f"Kernel: {self.function}"]

    def arguments(self) -> list[str]:
        """Those that follow `torchstone check`."""
        return [self.function]
