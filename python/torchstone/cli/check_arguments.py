"""The arguments that `check` has beyond those of `run`."""

import argparse

_PATH = "MODULE:FUNCTION"


def _path(text: str) -> str:
    module, _, function = text.partition(":")
    if module.endswith(".py"):
        raise argparse.ArgumentTypeError(f"{text!r} names a file; write its module, without .py")
    if not all(name.isidentifier() for name in (*module.split("."), *function.split("."))):
        raise argparse.ArgumentTypeError(f"{text!r} is not {_PATH}, such as mykernels:softmax")
    return text


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("function", type=_path, metavar=_PATH, help="the kernel to judge; the backend defaults to cpu")
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--like", metavar="OP", help="the operator that it computes, such as softmax")
    either("--reference", type=_path, metavar=_PATH, help="or the same computation in plain PyTorch")
    add("--example", type=_path, metavar=_PATH, help="with --reference: returns a tuple of arguments")
    text = "what it is for, such as 'dtypes=float32,float16 ranks=2 contiguous multiple_of=16'; repeatable"
    add("--domain", action="append", default=[], metavar="WORDS", help=text)
    add("--fail-on-refusal", action="store_true", help="any exception inside the domain fails the check")
