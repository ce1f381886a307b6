"""A node's parts as real processes, forked from one that has imported the program so that they start fast."""

import multiprocessing
import os
import signal
import socket
from contextlib import suppress

from retinode.console.serving import serve
from retinode.service.roles import Role
from retinode.settings.node import load_settings
from tests.support.outside import eventually

FORKS = multiprocessing.get_context("forkserver")
PRELOADED = [__name__, "retinode.service.worker"]
FORKS.set_forkserver_preload(PRELOADED)


def _serve(config, role, host, log_path, prepare):
    os.setsid()
    log = os.open(log_path, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    socket.gethostname = lambda: host
    if prepare:
        prepare()
    serve(load_settings(config), [Role(role)])


class Machine:
    """It runs one role, under a host name of its own. `prepare` runs in each of its processes."""

    def __init__(self, config, role, host, prepare=None):
        self.host, self.role, self._log_path = host, role, config.with_name(f"{host}.log")
        self._arguments = (config, role, host, self._log_path, prepare)
        self._log_path.touch()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        with suppress(ProcessLookupError):  # a study that it was analysing alone
            os.killpg(self.process.pid, signal.SIGKILL)

    @property
    def log(self):
        return self._log_path.read_text()

    def start(self):
        self._log_start = len(self.log)
        self.process = FORKS.Process(target=_serve, args=self._arguments)
        self.process.start()

    def wait_until_ready(self):
        def is_ready():
            assert self.process.is_alive(), self.log
            return "] ready " in self.log[self._log_start :]

        eventually(is_ready, 120)
        return self

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.process.kill()
        self.process.join()

    def revive(self):
        """As a supervisor does."""
        if not self.process.is_alive():
            self.start()
