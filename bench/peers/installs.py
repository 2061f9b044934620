"""Peers whose pins would not fit beside Rowmill's get a virtualenv of their own, which is kept for the next run."""

import subprocess
import sys
from pathlib import Path

_FOLDER = Path(sys.prefix) / "peers"


def installed(name, *packages):
    """Returns the folder of its programs."""
    uv, folder = Path(sys.executable).with_name("uv"), _FOLDER / name
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *packages], check=True)
    return folder / "bin"
