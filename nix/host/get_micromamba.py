"""Unpacks the pinned micromamba into DIRECTORY. rattler knows where conda-forge is."""

import asyncio
import hashlib
import io
import os
import sys
import tarfile
from pathlib import Path

from rattler import Channel, ChannelConfig, Client  # type: ignore[import-not-found]
from rattler.package_streaming import download_bytes  # type: ignore[import-not-found]


def main(directory: Path) -> None:
    expected, file = Path(__file__).with_name("micromamba.txt").read_text().split()
    alias = os.environ.get("MAMBA_CHANNEL_ALIAS") or os.environ.get("CONDA_CHANNEL_ALIAS")
    channel = Channel("conda-forge", ChannelConfig(f"{alias.rstrip('/')}/") if alias else None)
    try:
        content = asyncio.run(download_bytes(Client(), channel.base_url + file))
    except Exception as error:  # rattler's have no other common base
        sys.exit(f"error: could not download {file}: {error}")
    if (actual := hashlib.sha256(content).hexdigest()) != expected:
        sys.exit(f"error: {file} has sha256 {actual}, the pin says {expected}")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extract("bin/micromamba", directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # One of rattler's threads may still want the GIL, and would crash Python's shutdown.
    os._exit(0)
