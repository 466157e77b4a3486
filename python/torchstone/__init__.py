"""An independent conformance suite for PyTorch backends.

The supported interfaces are the `torchstone` command, profiles, results.json, the flake's outputs, and the
modules `torchstone.plugin` and `torchstone.testing`. The other modules are internal.
"""

__version__ = "0.1.0"
