"""A running node, and real receivers behind a network that fails in each way in turn."""

import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from pydicom.uid import generate_uid

from retinode.identity import Patient
from retinode.imaging.phantoms import save_study
from retinode.service.overview import study_history
from retinode.settings.node import load_settings
from retinode.store.database import Store
from tests.support.instances import changed
from tests.support.medplum import medplum
from tests.support.orthanc import orthanc
from tests.support.outside import eventually
from tests.support.running_node import running_node
from tests.support.scripted_http import response, scripted_http


class Relay(ThreadingTCPServer):
    """Once `count` has grown, a fault takes the next answer: "slow" keeps it back, and "drop" hangs up."""

    daemon_threads = True

    def __init__(self, target, count):
        super().__init__(("127.0.0.1", 0), Relaying, bind_and_activate=False)
        self.server_bind()  # so it refuses connections until it is up
        self.port, self.target, self.count = self.server_address[1], target, count
        self.fault, self.before, self.meanwhile = None, 0, lambda: None

    @contextmanager
    def up(self):
        self.server_activate()
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()


class Relaying(BaseRequestHandler):
    def handle(self):
        relay, client, fault = self.server, self.request, None
        with socket.create_connection(("127.0.0.1", relay.target)) as receiver, suppress(OSError):
            while fault != "drop":
                sender = select.select([client, receiver], [], [])[0][0]
                if not (data := sender.recv(2**20)):
                    break
                if sender is receiver and relay.fault and relay.count() > relay.before:
                    fault, relay.fault = relay.fault, None
                    relay.meanwhile()
                if sender is client or not fault:
                    (receiver if sender is client else client).sendall(data)


def test_each_fault_ends_with_one_report_or_one_held_with_its_reason(tmp_path, right):
    with ExitStack() as stack:
        pacs, ehr = stack.enter_context(orthanc(tmp_path / "orthanc")), stack.enter_context(medplum())
        ehr.add_patient(Patient.from_header(right, "HOSPITAL"))
        ehr_port = urlsplit(ehr.destination.url).port
        relays = {
            "dicom": Relay(pacs.destination.port, lambda: len(pacs.files(Modality="SR"))),
            "fhir": Relay(ehr_port, lambda: len(ehr.resources("DiagnosticReport"))),
            "fhir-document": Relay(ehr_port, lambda: len(ehr.resources("DocumentReference"))),
        }
        destinations = []
        for kind, relay in relays.items():
            stack.enter_context(relay)
            address = {"host": "127.0.0.1", "port": relay.port, "ae_title": "PACS"}
            if kind != "dicom":
                systems = ehr.destination.patient_id_systems
                address = {"url": f"http://127.0.0.1:{relay.port}", "patient_id_systems": systems}
            destinations.append({"name": kind, "kind": kind, "timeout_seconds": 2, **address})
        node = stack.enter_context(running_node(tmp_path, destinations=destinations))
        store = stack.enter_context(Store.open(load_settings(node.config)))

        def send(number):
            image = changed(right, StudyInstanceUID=generate_uid(), StudyDate=f"202{number}0101")
            node.send(save_study({number: image}, tmp_path), route="RETINODE_IRD")

        def outcomes(number, condition=lambda delivery: delivery.state != "queued"):
            def reached():
                revisions = study_history(store, str(number)).revisions
                deliveries = revisions[0].deliveries if revisions else ()
                return all(map(condition, deliveries)) and [each.state for each in deliveries]

            return eventually(reached)

        def counts():
            return [relay.count() for relay in relays.values()]

        send(1)
        outcomes(1, lambda delivery: delivery.attempts)
        for relay in relays.values():
            stack.enter_context(relay.up())
        assert (outcomes(1), counts()) == (["sent"] * 3, [1] * 3)

        def fail(number, fault, meanwhile=lambda: None):
            for relay in relays.values():
                relay.fault, relay.before = fault, number - 1
            relays["fhir-document"].meanwhile = meanwhile
            send(number)
            states = outcomes(number)
            assert [relay.fault for relay in relays.values()] == [None] * 3
            return states

        def forget_identifiers():
            for document in ehr.resources("DocumentReference"):
                ehr.update({key: value for key, value in document.items() if "dentifier" not in key})

        def lose_document():
            latest = max(ehr.resources("DocumentReference"), key=lambda document: document["date"])
            ehr.http.delete(f"DocumentReference/{latest['id']}").raise_for_status()

        assert (fail(2, "slow"), counts()) == (["sent"] * 3, [2] * 3)
        for number, meanwhile, verdict in [(3, forget_identifiers, "--done"), (4, lose_document, "--again")]:
            assert fail(number, "drop", meanwhile) == ["sent", "sent", "held"]
            assert f"settle {number} --at fhir-document" in study_history(store, str(number)).next_step
            node.command("settle", number, "--at", "fhir-document", "--by", "Operator", verdict)
            assert (outcomes(number), counts()) == (["sent"] * 3, [number] * 3)

        forbidding, _ = stack.enter_context(scripted_http(lambda request: [response(403)]))
        for kind, relay in relays.items():  # the node's own listener rejects the title PACS
            relay.target = node.port if kind == "dicom" else urlsplit(forbidding).port
        send(5)
        assert (outcomes(5), counts()) == (["held"] * 3, [4] * 3)
        assert all(each.reason for each in study_history(store, "5").revisions[0].deliveries)
