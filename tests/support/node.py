"""Runs the scripts in tests/support/fhir."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.outside import installed, require_tool


@contextmanager
def node(script, *arguments):
    installed("node_modules/@medplum/fhir-router")
    # Medplum's client needs a WebSocket class at import, which Node 20 keeps behind this flag.
    command = [require_tool("node"), "--experimental-websocket", Path(__file__).with_name("fhir") / script]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, *arguments], stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()
