"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from tests.support.outside import eventually, free_port, missing


@contextmanager
def postgresql():
    """The URL of an empty database."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or missing("PostgreSQL")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    url = f"postgresql://retinode@127.0.0.1:{port}/postgres"

    def is_up():
        assert server.poll() is None
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        initdb = [programs / "initdb", "--no-sync", "-A", "trust", "-E", "UTF8", "-U", "retinode", folder]
        subprocess.run(initdb, check=True, **quietly)
        command = [
            programs / "postgres",
            "-D",
            folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            folder,
            "-F",
        ]
        with subprocess.Popen(command, **quietly) as server:
            try:
                eventually(is_up)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)
