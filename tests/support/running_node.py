"""`retinode serve` as a process of its own, driven as an operator and a PACS would."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from retinode.service.overview import list_studies
from retinode.settings.node import load_settings
from retinode.store.database import Store
from tests.support.outside import eventually, free_port, require_tool

RETINODE = [sys.executable, "-m", "retinode"]


def _toml(value):
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(to_jsonable_python(value))


def write_config(path, **settings):
    """Destinations may be objects. The data goes beside it."""
    settings = {"data_dir": "data", "issuer": "HOSPITAL", "device": "cpu", **settings}
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in settings.items()))
    return path


def storescu(port, files, *options, route="RETINODE_ALL", check=True):
    """DCMTK's. JPEG Lossless files need the option -xs."""
    command = [require_tool("storescu"), "-R", *options, "-aec", route, "127.0.0.1", str(port), *files]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@dataclass(frozen=True)
class RunningNode:
    process: subprocess.Popen
    config: Path
    port: int
    console_port: int
    data_dir: Path
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()

    def send(self, files, *options, **named):
        return storescu(self.port, files, *options, **named)

    def command(self, *arguments, check=True):
        """An operator's command, such as command("rerun", 1)."""
        line = [*RETINODE, *map(str, arguments), "--config", self.config]
        result = subprocess.run(line, capture_output=True, text=True, check=False)
        assert not check or result.returncode == 0, result.stderr
        return result

    def studies(self, *arguments):
        return json.loads(self.command("studies", "--json", *arguments).stdout)

    def wait_for(self, status, *, uid=None, revisions=None, timeout=90):
        """A study as `studies --json` prints it, once it has this status and this many revisions."""

        def reached():
            assert self.process.poll() is None, self.log
            for study in list_studies(store):
                if study.status == status and uid in (None, study.uid):
                    return revisions in (None, len(study.revisions)) and study.model_dump(mode="json")
            return None

        with Store.open(load_settings(self.config)) as store:
            try:
                return eventually(reached, timeout)
            except AssertionError as error:
                raise AssertionError(f"never {status}: {list_studies(store)}\n{self.log}") from error

    def stop(self, how=signal.SIGTERM):
        """Signals the process group made for it, which reaches the node under a wrapper too."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, how)
        return self.process.wait(60)


@contextmanager
def running_node(folder, *, wrapper=(), role=None, listener=(), console=(), **settings):
    """A node that is ready. `settings` are keys of its configuration, and destinations may be objects.

    Its data is in `folder`, so a second node there is a restart. `wrapper` is a command such as strace.
    """
    folder.mkdir(parents=True, exist_ok=True)
    listener = {"port": free_port(), "quiet_seconds": 0.5, **dict(listener)}
    console = {"port": free_port(), **dict(console)}
    config = write_config(folder / f"{role or 'node'}.toml", listener=listener, console=console, **settings)
    log = config.with_suffix(".log")
    command = [*wrapper, *RETINODE, "serve", "--config", config, *(["--role", role] if role else [])]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    data_dir = folder / settings.get("data_dir", "data")
    node = RunningNode(process, config, listener["port"], console["port"], data_dir, log)

    def is_ready():
        assert process.poll() is None, node.log
        return "] ready " in node.log

    try:
        eventually(is_ready, 90)
        yield node
    finally:
        try:
            node.stop()
        finally:
            node.stop(signal.SIGKILL)
