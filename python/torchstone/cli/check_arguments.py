"""The arguments that `check` has beyond those of `run`."""

import argparse


def add_kernel_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("function", metavar="MODULE:FUNCTION", help="the kernel to judge")
