"""Lists the overloads with a CUDA, MPS or XPU kernel: `python checks/accelerator_kernels.py`."""

from importlib.resources import files
from pathlib import Path

import yaml

LIST = Path(__file__).parents[1] / "python" / "torchstone" / "catalogue" / "accelerator_kernels.txt"


def overloads() -> str:
    """By the installed torch's native_functions.yaml. A structured kernel counts for each of its forms."""
    table = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_bytes()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(table, yaml.CSafeLoader)}

    def has_kernel(entry: dict) -> bool:
        keys = {key.strip() for listed in entry.get("dispatch", ()) for key in listed.split(",")}
        if "ufunc_inner_loop" in entry or keys & {"CUDA", "MPS", "XPU"}:
            return True
        return "structured_delegate" in entry and has_kernel(entries[entry["structured_delegate"]])

    return "".join(f"{name}\n" for name in sorted(entries) if has_kernel(entries[name]))


if __name__ == "__main__":
    LIST.write_text(overloads(), encoding="utf-8")
