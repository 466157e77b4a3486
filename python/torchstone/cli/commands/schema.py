"""`torchstone schema`: prints the JSON Schema of one of Torchstone's files."""

import json
from argparse import Namespace

import msgspec

from torchstone.core.errors import Exit
from torchstone.core.results import Results
from torchstone.models.format import Recording
from torchstone.profile.model import Profile
from torchstone.reports.summary_json import Summary

_FILES = {"profile": Profile, "results": Results, "recording": Recording, "summary": Summary}


def schema(kind: str) -> str:
    found = msgspec.json.schema(_FILES[kind])
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **found}, indent=1) + "\n"


def main(given: Namespace) -> Exit:
    print(schema(given.kind), end="")
    return Exit.CONFORMANT
