"""The tables of docs/conformance.md, against what the code does."""

import re
from contextlib import suppress
from typing import get_args

import pytest
from pydicom.tag import Tag
from pydicom.uid import UID
from pynetdicom import AE, evt

from retinode.errors import HoldError
from retinode.listener.connection import MAX_PDU_BYTES
from retinode.listener.server import MAX_ASSOCIATIONS, Rejection, Status
from retinode.peers.archive import fetch_study, find_studies
from retinode.peers.dicom import LOSSLESS_SYNTAXES
from retinode.peers.query_retrieve import FIND
from retinode.reporting.delivery import deliver, probe, retract
from retinode.reporting.delivery.objects import decoded, report_files, retraction_files
from retinode.reporting.render import render
from retinode.reporting.report import Outgoing
from retinode.settings.destinations import Destination
from retinode.settings.node import Settings
from retinode.settings.pacs import SrClass
from tests.support.listening import started
from tests.support.outside import ROOT
from tests.support.reports import REPORTS
from tests.support.scripted_dicom import at, scripted_dicom

STATEMENT = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")


def table(heading):
    """The rows of the first table under a heading."""
    section = re.split(rf"(?m)^#+ [\d. ]*{heading}$", STATEMENT)[1]
    _, _, *rows = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()
    return [[cell.strip() for cell in row.strip("|").split("|")] for row in rows]


def uids(heading):
    assert all(UID(uid).name == name for name, uid, *_ in table(heading))
    return [uid for _, uid, *_ in table(heading)]


def keywords(heading):
    assert all(str(Tag(keyword)) == tag for keyword, tag, *_ in table(heading))
    return {keyword for keyword, *_ in table(heading)}


@pytest.fixture(scope="module")
def outgoing():
    full = REPORTS["everything"]
    phantom = full.patient.model_copy(update={"is_phantom": True})
    report = full.model_copy(update={"patient": phantom, "predecessor": REPORTS["non_latin_name"].uids})
    return Outgoing(report, render(report))


@pytest.fixture(scope="module")
def heard(outgoing, tmp_path_factory):
    """Every association request and query of the client, as a PACS that only answers queries hears them."""
    requests, queries, folder = [], [], tmp_path_factory.mktemp("fetched")
    handlers = {
        evt.EVT_REQUESTED: lambda event: requests.append(event.assoc.requestor),
        evt.EVT_C_FIND: lambda event: queries.append(event.identifier) or [],
    }
    with scripted_dicom([FIND], handlers, storage_commitment=True) as pacs:
        for action in (
            lambda: probe(pacs),
            *(
                lambda c=c: deliver(pacs.model_copy(update={"sr_class": c}), outgoing)
                for c in get_args(SrClass)
            ),
            lambda: retract(pacs, outgoing),
            lambda: find_studies(pacs, patient_id="1"),
            *(lambda m=m: list(fetch_study(pacs, "2.999", m, folder, "NODE")) for m in ("get", "move")),
        ):
            with suppress(HoldError):
                action()
    return requests, queries


def proposed(requests, *, as_scp):
    return {
        (context.abstract_syntax, syntax)
        for request in requests
        for context in request.requested_contexts
        for syntax in context.transfer_syntax
        if (context.abstract_syntax in request.role_selection) == as_scp
    }


def test_the_client_proposes_exactly_what_is_listed(heard):
    requests, _ = heard
    used = [uid for _, uid, scu, _ in table("Network services") if scu == "Yes"]
    assert proposed(requests, as_scp=False) == {(c, s) for c in used for s in uids("Proposed syntaxes")}
    syntaxes = uids("Transfer syntax selection") + uids("Lossy syntaxes for C-GET")
    assert proposed(requests, as_scp=True) == {(c, s) for c in uids("Retrieval") for s in syntaxes}


def test_the_query_keys_are_those_that_are_sent(heard):
    _, queries = heard
    assert {each.keyword for query in queries for each in query} == {
        "QueryRetrieveLevel",
        *keywords("Query keys"),
    }


def test_the_listener_accepts_what_is_listed_on_the_terms_listed(tmp_path, heard):
    entity = AE("PACS")
    for sop_class in uids("Network services"):
        entity.add_requested_context(sop_class)
    with started(tmp_path) as listener:
        association = entity.associate("127.0.0.1", listener.port, ae_title="RETINODE")
        association.release()
    # A Storage Commitment SCU accepts the association on which the result comes.
    served = [uid for name, uid, _, scp in table("Network services") if scp == "Yes" or "Commitment" in name]
    assert [context.abstract_syntax for context in association.accepted_contexts] == served
    policies = dict(table("Association policies"))
    for node in (association.acceptor, heard[0][0]):
        assert str(node.maximum_length) == policies["Maximum PDU length offered"]
        assert node.primitive.application_context_name == policies["Application context name"]
        assert node.implementation_class_uid.startswith(policies["Implementation class UID"].split()[-1])
        assert node.implementation_version_name.startswith(
            policies["Implementation version name"].split()[-1]
        )
    assert policies["Longest PDU that the listener tolerates"] == str(MAX_PDU_BYTES)
    assert policies["Simultaneous associations accepted"] == str(MAX_ASSOCIATIONS)
    assert uids("Transfer syntax selection") == [*LOSSLESS_SYNTAXES]
    assert {int(status, 16) for status, _ in table("Storage statuses")} == set(Status)
    assert {int(reason) for reason, result, _ in table("Rejections") if result == "Permanent"} == set(
        Rejection
    )


def test_each_created_object_has_exactly_the_attributes_listed(outgoing):
    files = report_files(at(104), outgoing) | retraction_files(at(104), outgoing)
    assert keywords("Other attributes").isdisjoint(keywords("Common attributes"))
    for name, file in files.items():
        own = {keyword for keyword, _, holders, _ in table("Other attributes") if name in holders.lower()}
        assert {element.keyword for element in decoded(file)} == keywords("Common attributes") | own
        assert not any(element.is_private for element in decoded(file).iterall())
        values = {
            keyword: value for keyword, _, *_, value in table("Common attributes") + table("Other attributes")
        }
        for element in decoded(file):
            if fixed := re.fullmatch(r"`([^`]+)`", values[element.keyword]):
                assert fixed[1] in str(element.value if element.VR != "SQ" else element[0])


def test_every_port_is_listed():
    rows = table("Ports")
    listened_on = {f"`{name}.port`": str(s.port) for name, s in Settings() if hasattr(s, "port")}
    assert {setting: port for direction, _, setting, port in rows if direction == "In"} == listened_on
    for destination in get_args(get_args(Destination)[0]):
        [kind] = get_args(destination.model_fields["kind"].annotation)
        for key in {"port", "url"} & set(destination.model_fields):
            assert any(f"`{key}`" in setting and f"`{kind}`" in setting for _, _, setting, _ in rows)
