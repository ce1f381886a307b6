"""Tools and data from outside the project. A missing one skips a user's test, and fails in CI."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"  # filled by .ci/install-tools
SAMPLE_DATA = Path(os.environ.get("SAMPLE_DATA", ROOT.parent / "shared"))


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def require_tool(name):
    """A system program. pynetdicom puts its own `storescu` and others in the environment: not those."""
    folders = [*os.get_exec_path(), "/usr/sbin"]
    system = [folder for folder in folders if not Path(folder).with_name("pyvenv.cfg").exists()]
    return shutil.which(name, path=os.pathsep.join(system)) or missing(f"{name} (see .ci/install-tools)")


def installed(name):
    """A file or folder that .ci/install-tools fetches."""
    path = TOOLS / name
    return path if path.exists() else missing(f"{name} (see .ci/install-tools)")


def shared(name):
    path = SAMPLE_DATA / name
    return path if path.exists() else missing(f"the real sample data {name}, in the folder SAMPLE_DATA names")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, timeout=60):
    """The first true value of `condition`, for things that happen in another process."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return value
