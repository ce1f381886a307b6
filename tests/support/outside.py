"""Tools and data from outside the project. A missing one skips a user's test, and fails in CI."""

import itertools
import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"  # filled by .ci/install-tools
SAMPLE_DATA = Path(os.environ.get("SAMPLE_DATA", ROOT.parent / "shared"))
_PORTS_PER_BLOCK = 1500
_PORT_BLOCK = int(os.environ.get("PYTEST_XDIST_WORKER", "gw7").removeprefix("gw")) % 8
_ports_taken = itertools.count(os.getpid() * 101)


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
    """Below the range that the system hands out, so that nothing takes it before its server starts."""
    while True:
        port = 20_000 + _PORT_BLOCK * _PORTS_PER_BLOCK + next(_ports_taken) % _PORTS_PER_BLOCK
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def eventually(condition, timeout=60):
    """The first true value of `condition`, for things that happen in another process."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.05)
    return value
