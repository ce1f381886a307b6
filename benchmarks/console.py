"""How long the console's pages take with 100,000 studies, over HTTP and with a login.

    python benchmarks/console.py

The records are made up: each study has a revision and two deliveries, 1% are held, 5% wait for review, and
2% have a confirmed result. One phantom's real report stands for all. CPU time is that of client and server.
"""

import argparse
import logging
import re
import socket
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx

from retinode.bundle import Bundle
from retinode.console.serving import answering
from retinode.identity import Patient
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference.models import Models
from retinode.service import accounts
from retinode.service.audit import Actor
from retinode.service.logs import configure_logging
from retinode.service.overview import list_studies
from retinode.service.pipeline import analyse_study
from retinode.service.roles import Role
from retinode.service.standing import Status, count_unfinished
from retinode.service.stored_reports import store_report
from retinode.settings.node import Settings
from retinode.store.console_tables import Access
from retinode.store.database import Store, declared_tables
from retinode.store.tables import now

PASSWORD = "only for this benchmark"
REPEATS = 5


def stored_phantom(settings, store, folder):
    study = make_study(Phantom(0, "ABCA4", mactel_severity=2.5), eyes="R")
    files, _ = read_headers(save_study(study, folder))
    patient, models = (
        Patient.from_header(files[0].header, "HOSPITAL"),
        Models.load(Bundle.open("demo"), "cpu"),
    )
    analysis = analyse_study(files, patient, settings.routes["RETINODE_ALL"], models, settings)
    return store_report(store.spool, analysis.report(1, None, now()))


def fill(store, count, folder):
    """In SQL, from a row number n. Columns that are not named get an empty value."""
    when = f"datetime('now', ((n - {count}) * 30) || ' minutes') || '.000000'"
    ehr = "CASE WHEN n % 100 = 1 THEN 'held' WHEN n % 20 = 2 THEN 'waiting' ELSE 'sent' END"
    patient = "'P' || (n * 7919 % 40000)"
    rows = [
        (
            "studies",
            1,
            {
                "id": "n",
                "uid": "'1.2.826.0.1.3680043.8.498.' || n || '00000000000000000000000000000'",
                "state": "'reported'",
                "origin": "'live'",
                "patient_issuer": "'HOSPITAL'",
                "patient_id": patient,
                "patient_name": "'Family' || (n * 7919 % 40000) || '^Given'",
                "date": f"strftime('%Y%m%d', {when})",
                "accession_number": "'A' || (1000000 + n)",
            },
        ),
        ("revisions", 1, {"id": "n", "study_id": "n", "number": "1", "folder": f"'{folder}'"}),
        ("deliveries", 1, {"revision_id": "n", "destination": "'pacs'", "state": "'sent'", "sent_at": when}),
        ("deliveries", 1, {"revision_id": "n", "destination": "'ehr'", "state": ehr, "sent_at": when}),
        ("instances", 1, {"study_id": "n", "origin": "'live'", "route": "'[]'", "patient": "'{}'"}),
        ("journal", 1, {"study_id": "n", "event": "'received'"}),
        ("audit", 1, {"study": "n", "person": "'admin'", "action": "'viewed'"}),
        ("confirmations", 50, {"study_id": "n", "patient_id": patient, "rank": "1 + n % 7"}),
    ]
    with store.writing() as session:
        for name, step, given in rows:
            required = [
                c for c in declared_tables().tables[name].columns if not c.nullable and c.name != "id"
            ]
            empty = {
                c.name: "0" if str(c.type) in ("INTEGER", "BIGINT", "BOOLEAN") else "''" for c in required
            }
            values = empty | {c.name: when for c in required if str(c.type) == "DATETIME"} | given
            numbers = f"SELECT {step} UNION ALL SELECT n + {step} FROM row WHERE n + {step} <= {count}"
            source = f"WITH RECURSIVE row(n) AS ({numbers}) SELECT {', '.join(values.values())} FROM row"
            session.connection().exec_driver_sql(f"INSERT INTO {name} ({', '.join(values)}) {source}")


def report(name, action):
    times = []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        action()
        times.append((1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)))
    walls, cpus = zip(*times, strict=True)
    print(f"{name:<44}{median(walls):>8.0f}{max(walls):>8.0f}{median(cpus):>8.0f}", flush=True)


def found(pattern, page):
    return re.search(pattern, page.text)[1]


def measure(client, store, count):
    def get(path):
        return client.get(path).raise_for_status()

    csrf = 'name="csrf" value="(.*?)"'
    form = {"name": "admin", "password": PASSWORD, "csrf": found(csrf, get("/login"))}
    token = found(csrf, client.post("/login", data=form))

    def search(**form):
        return client.post("/search", data={"csrf": token, **form}).raise_for_status()

    print(f"{'Milliseconds':<44}{'median':>8}{'worst':>8}{'CPU':>8}")
    report("Worklist", lambda: get("/"))
    following = found('rel="next" href="(.*?)"', search(status="sent"))
    report("Next page", lambda: get(following))
    for name, words in [
        ("one patient", "family123^ given"),
        ("everyone", "given"),
        ("no one", "nobody"),
        ("no one, not in ASCII", "müller zoë"),
        ("the oldest accession", "A1000003"),
    ]:
        report(f"Search for {name}", lambda words=words: search(search=words))
    for status in (Status.WAITING, Status.SENT, Status.REJECTED, Status.REPORTED, Status.RETRACTED):
        report(f"Filter: {status}", lambda status=status: search(status=str(status)))
    report("Filter: last 24 hours", lambda: search(days="1"))
    report(
        "Search for no one, among the sent of a year", lambda: search(search="zz", status="sent", days="365")
    )
    for path in (f"/studies/{count // 2}", "/status", "/status/model", "/accuracy", "/audit", "/metrics"):
        report(path, lambda path=path: get(path))
    report("retinode studies, after start-up", lambda: (list_studies(store), count_unfinished(store)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100_000)
    count = parser.parse_args().studies
    configure_logging(sys.stderr, logging.ERROR)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        settings = Settings(data_dir=Path(folder), console={"port": port})
        with Store.open(settings) as store:
            fill(store, count, stored_phantom(settings, store, Path(folder) / "phantom"))
            accounts.add(store, Actor.at_terminal(), "admin", Access.ADMIN, PASSWORD)
            with (
                answering(settings, store, [Role.CONSOLE]),
                httpx.Client(base_url=settings.console.url, follow_redirects=True, trust_env=False) as client,
            ):
                client.timeout = 60
                measure(client, store, count)


if __name__ == "__main__":
    main()
