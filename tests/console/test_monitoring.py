import re
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from retinode.console import serving
from retinode.errors import RetinodeError
from retinode.service.roles import Role
from retinode.settings.node import Settings
from retinode.store.database import Store
from tests.support.outside import ROOT, eventually, free_port


def status_of(settings, path):
    with suppress(httpx.TransportError):
        return httpx.get(settings.console.url + path, trust_env=False, verify=False).status_code


def test_metrics_count_what_waits_and_hold_all_that_the_example_alerts_use(console, image):
    console.site.work(image)
    families = text_string_to_metric_families(console.client().get("/metrics").text)
    values = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert values["retinode_unfinished_studies", "waiting"] == 1
    assert values["retinode_deliveries", "pacs", "sent"] == 1
    assert values["retinode_deliveries", "ehr", "sent"] == values["retinode_workers",] == 0
    used = set(re.findall(r"retinode_\w+", (ROOT / "config/alerts.yml").read_text()))
    assert used
    assert used <= {name for name, *_ in values}


def test_a_node_without_its_spool_is_alive_but_not_ready(console):
    settings = console.site.settings
    assert status_of(settings, "/readyz") == 200
    console.store.spool.incoming.rmdir()
    assert (status_of(settings, "/healthz"), status_of(settings, "/readyz")) == (200, 503)


def test_other_roles_answer_health_checks_and_lend_the_port_to_a_console(tmp_path):
    settings = Settings(data_dir=tmp_path, console={"port": free_port()})
    with (
        Store.open(settings) as store,
        serving.answering(settings, store, [Role.LISTENER]),
        serving.answering(settings, store, [Role.WORKER]),
    ):
        paths = ("/healthz", "/readyz", "/metrics", "/login")
        assert [status_of(settings, path) for path in paths] == [200, 200, 200, 404]
        with serving.answering(settings, store, [Role.CONSOLE]):
            assert status_of(settings, "/login") == 200
        eventually(lambda: status_of(settings, "/login") == 404)


def test_a_taken_port_stops_a_console_alone_but_not_a_whole_node(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "HANDOVER_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = Settings(data_dir=tmp_path, console={"port": taken.getsockname()[1]})
        with Store.open(settings) as store:
            with (
                pytest.raises(RetinodeError, match="in use"),
                serving.answering(settings, store, [Role.CONSOLE]),
            ):
                pass
            with serving.answering(settings, store, tuple(Role)):
                taken.close()
                eventually(lambda: status_of(settings, "/login") == 200)


def test_a_listener_alone_loads_no_web_framework_and_no_report_writer():
    code = "import sys, retinode.console.serving; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"fastapi", "uvicorn", "jinja2", "argon2", "onnxruntime", "scipy", "highdicom", "typst"}
    assert not heavy & set(loaded.split())
