"""Writes bin/PROGRAM: a call of the launcher with its settings filled in."""

import json
import os
import shutil
from pathlib import Path

spec = json.loads(os.environ["SPEC"])
out = Path(os.environ["out"])

modules = out / "libexec"
modules.mkdir(parents=True)
for name, file in spec["modules"].items():
    shutil.copyfile(file, modules / f"{name}.py")

program = out / "bin" / spec["program"]
program.parent.mkdir()
program.write_text(f"""#!{spec["settings"]["python"]} -BIS
import sys

sys.path.insert(0, {str(modules)!r})
from launcher import launch

launch(**{spec["settings"]!a})
""")
program.chmod(0o755)
