"""Whether a configuration would work, without filing anything anywhere."""

import errno
import os
import shutil
import socket
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryFile

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Indication, Task
from retinode.inference.models import Models
from retinode.peers import query_retrieve
from retinode.peers.archive import find_studies
from retinode.peers.dicom import VERIFICATION, accepts, associate
from retinode.reporting.delivery import probe
from retinode.reporting.delivery.chart import NOBODY
from retinode.service.acceptance.results import Result, Verdict, attempt
from retinode.settings.destinations import Destination
from retinode.settings.ehr import FhirServerDestination
from retinode.settings.fields import is_loopback
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination
from retinode.store.database import Store

LEAST_FREE_BYTES = 2 * 2**30  # a large study, twice


def check_site(settings: Settings) -> Iterator[Result]:
    yield Result("Configuration", Verdict.PASSED, f"Routes: {', '.join(settings.routes)}.")
    yield from _cautions(settings)
    yield from _bundle(settings)
    yield attempt("Disk", partial(_disk, settings))
    if settings.database_url or (settings.data_dir / "spool").exists():
        yield attempt("Database", partial(_database, settings))
    yield attempt("Listener", partial(_listener, settings))
    for destination in settings.destinations:
        yield attempt(f"Destination {destination.name}", partial(_destination, settings, destination))
    if settings.priors.source:
        yield attempt("Priors", partial(_priors, settings))


def own_listener(settings: Settings, route: str) -> DicomDestination:
    """The node, as a permitted caller on this machine reaches it."""
    listener = settings.listener
    return DicomDestination(
        name="node",
        kind="dicom",
        host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listener.host, listener.host),
        port=listener.port,
        ae_title=route,
        calling_ae_title=next(iter(listener.allowed_callers), "RETINODE"),
        tls=listener.tls,
    )


def _cautions(settings: Settings) -> Iterator[Result]:
    is_local = is_loopback(settings.listener.host)
    cautions = {
        "Run the node as a user of its own, not as root.": hasattr(os, "geteuid") and os.geteuid() == 0,
        "Only this machine can send to the node. Set listener.host to let a PACS in.": is_local,
        "Images cross the network unencrypted. Set listener.tls.": not (is_local or settings.listener.tls),
        "Shadow mode is on, so nothing is sent.": settings.shadow,
        "No destination takes reports.": not settings.receivers,
        "No issuer is set, so patients have no priors or trend.": not _issuers(settings),
    }
    yield from (Result("Configuration", Verdict.NOTE, text) for text, applies in cautions.items() if applies)


def _issuers(settings: Settings) -> set[str]:
    return {settings.issuer, *settings.caller_issuers.values()} - {""}


def _bundle(settings: Settings) -> Iterator[Result]:
    try:
        models = Models.load(Bundle.open(settings.bundle), settings.device, settings.precision)
    except RetinodeError as error:
        yield Result("Bundle", Verdict.FAILED, str(error))
        return
    identity = models.identity
    found = f"{identity.bundle_hash[:12]} matches its hashes, and has {', '.join(identity.tasks)}"
    yield Result("Bundle", Verdict.PASSED, f"{found}. It runs on {identity.engine}, {identity.precision}.")
    if models.is_demonstration:
        yield Result("Bundle", Verdict.NOTE, "It is a demonstration: real patients' studies will be held.")
    needs = {Indication.SCREEN: Task.SCREENER, Indication.IRD: Task.GENES, Indication.MACTEL: Task.MACTEL}
    for indication, task in needs.items():
        titles = [title for title, route in settings.routes.items() if indication in route]
        if titles and task not in identity.tasks:
            yield Result("Bundle", Verdict.NOTE, f"It has no {task} model, which {', '.join(titles)} need.")


def _disk(settings: Settings) -> str:
    """Creates nothing, since a check run by another user would leave the node a folder it cannot use."""
    folder = next(each for each in (settings.data_dir, *settings.data_dir.parents) if each.exists())
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RetinodeError(
            f"Cannot write in {folder}: {error.strerror}. Change data_dir or its owner."
        ) from None
    free = shutil.disk_usage(folder).free
    if free < LEAST_FREE_BYTES:
        raise RetinodeError(f"Only {free / 2**30:.1f} GiB is free at {folder}. Make room, or move data_dir.")
    return f"{free / 2**30:.0f} GiB is free for {settings.data_dir}."


def _database(settings: Settings) -> str:
    with Store.open(settings) as store:
        return f"{store.engine.dialect.name} opens, with this release's tables."


def _listener(settings: Settings) -> str:
    listener = settings.listener
    if listener.tls:
        listener.tls.server_context()
    where = f"{listener.host} port {listener.port}"
    try:
        family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
        socket.create_server((listener.host, listener.port), family=family).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise RetinodeError(f"Cannot listen on {where}: {error.strerror}. Change [listener].") from None
    else:
        return f"{where} is free. The node is not running."
    if listener.allowed_addresses or listener.tls:  # either may rightly turn this machine away
        return f"{where} is taken, as it is while the node runs."
    try:
        with associate(own_listener(settings, next(iter(settings.routes))), [VERIFICATION]):
            return f"A node answers at {where}."
    except RetinodeError:
        raise RetinodeError(f"Another program has {where}. Stop it, or change listener.port.") from None


def _destination(settings: Settings, destination: Destination) -> str:
    probe(destination)
    if destination.is_ehr and not _issuers(settings):
        raise RetinodeError("Spectralis images do not say who issued their patient IDs. Set issuer.")
    if isinstance(destination, FhirServerDestination) and (
        unknown := sorted(_issuers(settings) - destination.patient_id_systems.keys())
    ):
        raise RetinodeError(
            f"Reports for patients of {', '.join(unknown)} would all be held. "
            "Name each issuer in patient_id_systems, in the same letter case."
        )
    use = "Reports go at once." if destination.release == "auto" else "Reports go after review."
    if destination not in settings.receivers:
        use = "It is only queried."
    elif settings.is_shadowed(destination.name):
        use = "It is in shadow mode."
    return f"Ready ({destination.kind}). {use}"


def _priors(settings: Settings) -> str:
    source = settings.pacs()
    find_studies(source, patient_id=NOBODY)
    if isinstance(source, DicomDestination):
        method = settings.retrieval_method(source)
        needed = query_retrieve.MOVE if method == "move" else query_retrieve.GET
        with associate(source, [query_retrieve.FIND, needed]) as association:
            if not accepts(association, needed):
                raise RetinodeError(
                    f"{source.name} does not offer C-{method.upper()}. "
                    "Enable it there, or change priors.method."
                )
    return f"{source.name} answers queries."
