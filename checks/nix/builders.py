"""Remote builders on this machine, each with its own store and nix.conf."""

import os
import signal
from pathlib import Path

from commands import NO_BUILD_USERS, NO_CACHES, write
from manual import block


class Builder:
    """Nix speaks its `ssh://` protocol to `localhost` over a pipe, so no SSH server is needed."""

    def __init__(self, directory: Path, settings: str) -> None:
        self.directory = directory
        self.store = directory / "store"
        self.program = directory / "serve"
        self.address = f"ssh://localhost?remote-program={self.program}"
        serve = f"""#!/bin/sh
            echo $$ >{directory}/pid
            unset NIX_REMOTE
            export NIX_CONFIG="$(cat {directory}/nix.conf)" NIX_CONF_DIR=/absent NIX_USER_CONF_FILES=/absent
            exec nix-store --store {self.store} "$@"
        """
        write(directory, {"serve": serve, "nix.conf": f"{NO_BUILD_USERS}\n{NO_CACHES}\n{settings}"})
        self.program.chmod(0o755)

    def lose(self) -> None:
        """Ends the connection that is open, with its build, and refuses later ones."""
        self.program.write_text("#!/bin/sh\nexit 255\n")
        os.kill(int((self.directory / "pid").read_text()), signal.SIGKILL)

    def built(self, name: str) -> list[Path]:
        return list(self.store.glob(f"nix/store/*-{name}"))


def machines(*builders: Builder) -> list[str]:
    """The option that names these builders as the documented /etc/nix/machines does."""
    lines = block("builders.md", "ssh://gpu2").splitlines()
    entries = [f"{one.address} {line.partition(' ')[2]}" for one, line in zip(builders, lines, strict=False)]
    return ["--builders", ";".join(entries)]
