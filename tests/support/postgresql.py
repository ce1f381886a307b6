"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg

from tests.support.outside import eventually, free_port, missing


class Server:
    def __init__(self, folder):
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or missing("PostgreSQL")
        user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        self._folder, self._port = folder, free_port()
        self._quietly = {
            "user": user,
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        self.url = f"postgresql://retinode@127.0.0.1:{self._port}/postgres"
        options = ["--no-sync", "-A", "trust", "-E", "UTF8", "-U", "retinode"]
        subprocess.run([self._programs / "initdb", *options, folder], check=True, **self._quietly)

    def start(self):
        def is_up():
            assert self._process.poll() is None
            with suppress(psycopg.OperationalError), psycopg.connect(self.url):
                return True

        options = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self._port), "-k", self._folder, "-F"]
        self._process = subprocess.Popen([self._programs / "postgres", *options], **self._quietly)
        eventually(is_up)

    def crash(self):
        """With no checkpoint, so the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_database(self):
        name = f"node_{uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url.removesuffix('postgres')}{name}"


@contextmanager
def postgresql_server():
    with TemporaryDirectory() as folder:
        server = Server(folder)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@contextmanager
def postgresql():
    """The URL of an empty database."""
    with postgresql_server() as server:
        yield server.url
