"""Makes $out/test of PyTorch's source: a link into a directory, or a part of an archive."""

import json
import os
import re
import sys
import tarfile
from pathlib import Path

#: Torchstone holds version.txt against the torch that it runs on.
WANTED = re.compile(r"(?:\./)?(?:[^/]+/)??(test/.+|version\.txt)")

source = Path(json.loads(os.environ["SPEC"])["source"])
out = Path(os.environ["out"])


def if_wanted(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    found = WANTED.fullmatch(member.name)
    return tarfile.data_filter(member.replace(name=found[1]), destination) if found else None


out.mkdir()
if source.is_dir():
    (out / "test").symlink_to(source / "test" if (source / "test").is_dir() else source)
else:
    try:
        with tarfile.open(source, "r|*") as archive:
            archive.extractall(out, filter=if_wanted)
    except tarfile.TarError as error:
        sys.exit(f"error: `upstreamTests` is neither a directory nor a sound tar archive: {source}: {error}")
if not any((out / "test").rglob("test_*.py")):
    sys.exit(f"error: `upstreamTests` has no test/test_*.py: {source}")
