"""The code blocks of docs/, so that tests run what a reader would."""

import re

from commands import ROOT


def block(page: str, holding: str) -> str:
    """The one code block of the page that has this text."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    (found,) = (text for text in blocks if holding in text)
    return found
