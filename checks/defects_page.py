"""Writes the pages of defects from the shipped profiles: `python checks/defects_page.py`."""

import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {device: ROOT / "docs" / f"{device}-defects.md" for device in ("cpu", "cuda")}

HEADS = {}
HEADS["cpu"] = """# Defects of PyTorch's CPU backend

The shipped CPU profile has {count} waivers, for x86-64; `--profile none` reports them as failures. Each entry
names one affected operator, and [the waivers](../python/torchstone/profile/shipped/cpu) name them all.
The causes are model-labelled, from the results and PyTorch's source. `python checks/defects_page.py` writes
this page.

A defect occurs in torch 2.13.0 with AVX2, in both the flake's runtime (`nix`) and PyTorch's CPU wheel, unless
its label limits it to certain releases or environments. `nix-amx` is `nix` on a processor with AMX. `other`
is any other build or release, such as the wheel with AVX-512.

One defect has no waiver, because it crashes whichever call comes later. On Intel processors, the wheel's MKL
corrupts the heap in `torch.fft.fft2(torch.ones(2, 1024, dtype=torch.complex128)[:, ::2])`. There the
`torchstone` command avoids it by setting `MKL_CBWR=COMPATIBLE`, unless that variable is set. The runtimes
`cpu_2_14` and `cuda` always set it, and `cpu` has no MKL.
"""
HEADS["cuda"] = """# Defects of PyTorch's CUDA backend

The [shipped CUDA profile](cuda.md#the-shipped-profile) has {count} waivers of its own, and inherits
[the CPU's](cpu-defects.md). Each entry names one affected operator, and
[the waivers](../python/torchstone/profile/shipped/cuda) name them all. `python checks/defects_page.py` writes
this page.

A defect showed in [the run on an H100](cuda.md#the-run-on-an-h100), with torch 2.11.0, unless it is labelled
unconfirmed. Later releases may have mended it. The causes are model-labelled, from the results and from
PyTorch's source of mixed releases. The short reproducers take CUDA tensors, and not all of them have run.
"""


def expand(pattern: str) -> list[str]:
    """`linalg.{det,solve}` is `linalg.det` and `linalg.solve`."""
    if not (group := re.search(r"\{([^{}]*)\}", pattern)):
        return [pattern]
    before, after = pattern[: group.start()], pattern[group.end() :]
    return [name for choice in group[1].split(",") for name in expand(before + choice + after)]


def operator(waiver: dict) -> str:
    """Of the waiver's operators, the one that its reproducer calls, or else the first."""
    if waiver["ids"][0].startswith("compile/"):
        return "torch.compile"
    segments = [text.split("/")[1].replace("nn.functional.", "") for text in waiver["ids"]]
    names = [name for segment in segments for name in expand(segment)]
    called = [name for name in names if f".{name}(" in waiver["reason"]]
    return (called or names)[0]


def label(waiver: dict) -> str:
    limits = [f"`{name}`" for name in waiver.get("environments", [])]
    if "torch" in waiver:
        limits.append("torch " + ", ".join(version.removesuffix(".*") for version in waiver["torch"]))
    limits += ["unconfirmed"] * waiver.get("unconfirmed", False)
    return f"`{operator(waiver)}`" + (f" ({', '.join(limits)})" if limits else "")


def escaped(text: str) -> str:
    return re.sub(r"([\\|*_<[])", r"\\\1", " ".join(text.split()))


def is_limited(waiver: dict) -> bool:
    return "environments" in waiver or "torch" in waiver


def entries(waivers: list[dict]) -> str:
    """One for each defect. Waivers that differ only in their reproducers share an entry."""
    reproducers: dict[tuple[str, str, str], list[str]] = {}
    for waiver in waivers:
        statement, _, reproducer = escaped(waiver["reason"]).removesuffix(".").partition(": ")
        link = f" [Report]({waiver['link']})." if "link" in waiver else ""
        reproducers.setdefault((label(waiver), statement, link), []).append(reproducer)
    text = ""
    for (name, statement, link), found in reproducers.items():
        examples = "; ".join(filter(None, dict.fromkeys(found)))
        text += f"- {name}: {statement}{': ' if examples else ''}{examples}.{link}\n"
    return text


def title(family: str) -> str:
    """A file named `…-composite` holds defects in code that PyTorch runs for every device."""
    return family.replace("-composite", ", on every device").replace("-", " and ").capitalize()


def page(device: str) -> str:
    files = sorted((ROOT / "python/torchstone/profile/shipped" / device).glob("*.toml"))
    families = {
        path.stem: tomllib.loads(path.read_text(encoding="utf-8")).get("waivers", []) for path in files
    }
    text = HEADS[device].format(count=sum(map(len, families.values())))
    # A limited waiver with the reason of an unlimited one only adds subcases to a defect that is listed.
    general = {waiver["reason"] for waiver in chain(*families.values()) if not is_limited(waiver)}
    for family, waivers in families.items():
        listed = [waiver for waiver in waivers if not (is_limited(waiver) and waiver["reason"] in general)]
        if listed:
            text += f"\n## {title(family)}\n\n{entries(listed)}"
    return text


if __name__ == "__main__":
    for device, path in PAGES.items():
        path.write_text(page(device), encoding="utf-8")
