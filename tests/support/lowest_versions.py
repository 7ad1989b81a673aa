"""An environment with the lowest version of each dependency that pyproject.toml admits."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.helpers import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
_TEST_TOOLS = ["pytest", "hypothesis"]


def lowest_pins(project):
    """For all that users can install, which is every extra but `dev`."""
    extras = [each for extra, own in project["optional-dependencies"].items() if extra != "dev" for each in own]
    return [_pinned(Requirement(each)) for each in (*project["dependencies"], *extras)]


def _pinned(requirement):
    bounds = [each.version for each in requirement.specifier if each.operator in (">=", "~=", "==")]
    assert len(bounds) == 1, f"Give {requirement} one lower bound in pyproject.toml, with >=."
    requirement.specifier &= f"=={bounds[0]}"
    return str(requirement)


def install_lowest():
    """Returns the environment's Python. It is kept, since torch alone is gigabytes, and pip mends what has changed."""
    folder = Path(os.environ.get("CONCEPTLIGHT_LOWEST_VENV") or CHECKOUT / ".venv-lowest").expanduser().resolve()
    python = folder / "bin" / "python"
    if not (folder / "bin" / "pip").exists():
        subprocess.run([_oldest_python(), "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *lowest_pins(PROJECT), *_TEST_TOOLS], check=True)
    return python


def _oldest_python():
    """Old releases have no wheels for a new Python."""
    oldest = PROJECT["requires-python"].removeprefix(">=")
    is_running = sys.version.startswith(f"{oldest}.")
    return sys.executable if is_running else shutil.which(f"python{oldest}") or sys.executable
