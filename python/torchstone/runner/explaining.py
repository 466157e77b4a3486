"""The `expect` fixture of a job that explains one failure. It passes over every other subcase."""

from torchstone.runner.expect import Expect


class Explaining(Expect):
    pass
