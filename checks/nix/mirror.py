"""A conda channel and a wheel index on loopback, with tiny packages and downloads that go wrong on cue."""

import hashlib
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RECIPE = """
conda = ["python", "alpha"]
pypi = ["gamma"]
[systems.x86_64-linux]
"""
ALPHA, BETA, GAMMA = "alpha-1.0-0.conda", "beta-1.0-0.tar.bz2", "gamma-1.0-py3-none-any.whl"


def tar(files: dict[str, bytes], mode: str = "w", permissions: int = 0o644) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), permissions
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def conda_package(file: str, depends: list[str]) -> tuple[bytes, dict]:
    stem = file.removesuffix(".conda").removesuffix(".tar.bz2")
    name, version, build = stem.split("-")
    index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": depends}
    index |= {"license": "MIT", "subdir": "linux-64"}
    info = {"info/index.json": json.dumps(index).encode(), "info/paths.json": b'{"paths": []}'}
    payload = {f"share/{name}": name.encode()}
    if file.endswith(".conda"):
        parts = {
            f"{part}-{stem}.tar.zst": subprocess.check_output(["zstd"], input=tar(files))
            for part, files in (("info", info), ("pkg", payload))
        }
        content = zipped({"metadata.json": b'{"conda_pkg_format_version": 2}', **parts})
    else:
        content = tar(info | payload, "w:bz2")
    return content, index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


def site() -> dict[str, bytes]:
    pages, repodata = {}, {"info": {"subdir": "linux-64"}, "packages": {}, "packages.conda": {}}
    for file, depends in (
        (ALPHA, ["beta"]),
        (BETA, []),
        ("python-3.12.0-0.conda", []),
        ("pip-1-0.conda", []),
    ):
        pages[f"/conda-forge/linux-64/{file}"], record = conda_package(file, depends)
        repodata["packages.conda" if file.endswith(".conda") else "packages"][file] = record
    pages["/conda-forge/linux-64/repodata.json"] = json.dumps(repodata).encode()
    pages["/conda-forge/noarch/repodata.json"] = b'{"info": {"subdir": "noarch"}, "packages": {}}'
    pages["/simple/gamma/"] = f'<!DOCTYPE html><a href="/{GAMMA}">{GAMMA}</a>'.encode()
    pages[f"/{GAMMA}"] = zipped(
        {
            "gamma.py": b"gamma",
            "gamma-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: gamma\nVersion: 1.0\n",
            "gamma-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
    )
    return pages


class Mirror(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages = site()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[str] = []
        self.faults: dict[str, list[str]] = {}  # by file, what each coming download suffers
        self.stalled = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Mirror

    def do_GET(self) -> None:
        file = self.path.rpartition("/")[2]
        self.server.requests.append(file)
        faults = self.server.faults.get(file)
        fault = faults.pop(0) if faults else None
        content = self.server.pages.get(self.path)
        if content is None or fault == "absent":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream" if file else "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        half = len(content) // 2
        if fault == "corrupt":
            content = content[:half] + bytes([content[half] ^ 1]) + content[half + 1 :]
        self.wfile.write(content[:half] if fault in ("cut", "stall") else content)
        if fault == "stall":
            self.server.stalled.set()
            self.rfile.read()  # until the client goes away

    def log_message(self, *_: object) -> None:
        pass
