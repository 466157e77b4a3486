"""Finds PyTorch's test files in a directory, or takes them out of an archive of its source."""

import json
import os
import sys
import tarfile
from pathlib import Path, PurePosixPath

source = Path(json.loads(os.environ["SPEC"])["source"])
out = Path(os.environ["out"])


def under_test(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
    """Keeps test/ and TOP/test/. The rest of the archive is a gigabyte of third parties' code."""
    parts = PurePosixPath(member.name).parts
    if "test" not in parts[:2] or not member.isfile():
        return None
    return tarfile.data_filter(member.replace(name="/".join(parts[parts.index("test") + 1 :])), destination)


if source.is_dir():
    out.symlink_to(source / "test" if (source / "test").is_dir() else source)
else:
    try:
        with tarfile.open(source, "r|*") as archive:
            archive.extractall(out, filter=under_test)
    except tarfile.TarError as error:
        sys.exit(f"error: `upstreamTests` is neither a directory nor a sound tar archive: {source}: {error}")
if not any(out.glob("test_*.py")):
    sys.exit(f"error: `upstreamTests` has no test/test_*.py: {source}")
