"""Writes docs/cpu-defects.md from the shipped CPU profile: `python checks/defects_page.py`."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "cpu-defects.md"

HEAD = """# Defects of PyTorch's CPU backend

The shipped CPU profile has {count} waivers, for x86-64. `--profile none` reports them as failures. Unless
its row says otherwise, a defect occurs in torch 2.13.0 with AVX2, both in the flake's runtime (`nix`) and in
PyTorch's CPU wheel (`wheel`). `nix-amx` is `nix` on a processor with AMX. `other` is any other build or
release, such as the wheel with AVX-512. The causes are model-labelled, from the results and PyTorch's source.

One defect has no waiver, because it crashes whichever call comes later. On Intel processors, the wheel's MKL
corrupts the heap in `torch.fft.fft2(torch.ones(2, 1024, dtype=torch.complex128)[:, ::2])`. Set
`MKL_CBWR=COMPATIBLE` to avoid it. The runtime `cpu_2_14` does, and `cpu` has no MKL.

`python checks/defects_page.py` writes this page from `python/torchstone/profile/shipped/cpu/`.
"""


def operators(waiver: dict) -> str:
    segments = (text.split("/")[1].strip("{}") for text in waiver["ids"])
    names = list(dict.fromkeys(name for segment in segments for name in segment.split(",")))
    if any("{" in name or "}" in name for name in names):
        names = list(dict.fromkeys(text.split("/")[1] for text in waiver["ids"]))
    shown = ", ".join(f"`{name.replace('nn.functional.', '')}`" for name in names[:4])
    return shown + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def row(waiver: dict) -> str:
    reason = " ".join(waiver["reason"].split())
    for character in "\\|*_<[":
        reason = reason.replace(character, f"\\{character}")
    if "environments" in waiver:
        reason += f" Only in `{'`, `'.join(waiver['environments'])}`."
    if "torch" in waiver:
        reason += f" Only in torch `{'`, `'.join(waiver['torch'])}`."
    if "link" in waiver:
        reason += f" [Report]({waiver['link']})."
    return f"| {operators(waiver)} | {reason} |\n"


def title(family: str) -> str:
    """A file named `…-composite` holds defects in code that PyTorch runs for every device."""
    return family.replace("-composite", ", on every device").replace("-", " and ").capitalize()


def page() -> str:
    files = sorted((ROOT / "python/torchstone/profile/shipped/cpu").glob("*.toml"))
    families = {
        path.stem: tomllib.loads(path.read_text(encoding="utf-8")).get("waivers", []) for path in files
    }
    text = HEAD.format(count=sum(map(len, families.values())))
    for family, waivers in families.items():
        if waivers:
            text += f"\n## {title(family)}\n\n| Operators | Defect |\n|---|---|\n"
            text += "".join(dict.fromkeys(map(row, waivers)))
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
