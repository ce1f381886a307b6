from base64 import b64decode
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread

import hl7
import pytest
from hl7apy.exceptions import ValidationError
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import HoldError, PassingFaultError
from retinode.reporting import wording
from retinode.reporting.delivery import deliver, probe, retract
from retinode.reporting.hl7 import result_message, results, retraction_message
from retinode.settings.ehr import Hl7Destination
from tests.support.certificates import authority
from tests.support.deliveries import PDF, Delivery, outgoing
from tests.support.hl7_receiver import accept, hl7_receiver
from tests.support.outside import free_port
from tests.support.reports import PATIENT, REPORTS, STUDY, build_report, genes, mactel

FULL = REPORTS["full"]
NOWHERE = Hl7Destination(name="engine", kind="hl7", host="127.0.0.1", port=free_port())


@pytest.fixture
def engine():
    with hl7_receiver() as receiver:
        yield receiver


def with_patient(**changes):
    return FULL.model_copy(update={"patient": PATIENT.model_copy(update=changes)})


def observations(message):
    """By code and sub-ID: the value, as encoded, and the status."""
    return {(str(obx[3][0][0]), str(obx[4])): (str(obx[5]), str(obx[11])) for obx in message.segments("OBX")}


def chart(messages):
    """What a receiver shows that updates each result in place."""
    latest = {place: result for message in messages for place, result in observations(message).items()}
    return {place: value for place, (value, status) in latest.items() if status == "P"}


def answer(code, error="", control_id=None):
    def acknowledge(message):
        quoted = message["MSH.10"] if control_id is None else control_id
        return [f"MSH|^~\\&|||||||ACK|1|P|2.5.1\rMSA|{code}|{quoted}|{PATIENT.id}\r{error}"]

    return acknowledge


def test_the_results_and_the_pdf_arrive_in_their_fields(engine):
    deliver(engine.destination, outgoing(FULL, "reviewer"))
    (message,) = engine.messages
    expected = {
        "MSH.9.1.2": "R01",
        "MSH.12": "2.5.1",
        "PID.3.1.1": "P0001",
        "PID.3.1.4": "HOSPITAL",
        "PID.5.1.2": "Patient",
        "PID.7": "19700131",
        "OBR.7": "20260314093000",
        "OBR.18": "A0001",
        "OBR.22": "20260314101530+0100",
        "OBR.25": "P",
    }
    assert {key: message[key] for key in expected} == expected
    shown = chart([message])
    assert b64decode(shown["18748-4", "2"].split("^")[4]) == PDF
    assert wording.AI_NOTICE in shown["18748-4", "1"].split("~")
    assert shown["gene", "2"] == "p-PRPH2^PRPH2 (predicted from images)^99RETINODE"
    assert [shown["gene-probability", rank] for rank in "12345"] == ["0.62", "0.17", "0.08", "0.04", "0.02"]
    assert [shown["in-set", rank][0] for rank in "12345"] == list("YYYNN")
    assert [shown[code, eye] for eye in "RL" for code in ("mactel-grade", "mactel-severity")] == [
        *("2", "38.4", "4", "66.9")
    ]


def test_a_trend_arrives_as_numbers_and_a_verdict(engine):
    deliver(engine.destination, outgoing(REPORTS["trend"]))
    shown = chart(engine.messages)
    assert (shown["mactel-change", "L"], shown["mactel-baseline", "L"]) == ("15", "20230201")
    assert shown["mactel-trend", "R"] == "no change detected"


@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_every_kind_of_report_is_preliminary_typed_and_in_a_known_place(report):
    message = hl7.parse(result_message(NOWHERE, report, PDF).content.decode())
    assert results.current(report.findings).keys() <= set(results.PLACES)
    assert len(observations(message)) == len(message.segments("OBX"))
    assert wording.AI_NOTICE in [str(note[3]) for note in message.segments("NTE")]
    for obx in message.segments("OBX"):
        assert (str(obx[11]), str(obx[8])) == ("P", "")
        assert str(obx[3][0][1]).startswith("DEMONSTRATION") == report.findings.demonstration
        assert str(obx).isascii()
        if str(obx[2]) == "NM":
            assert "e" not in str(obx[5])
            assert abs(float(str(obx[5]))) <= 100


def test_a_validator_of_the_standard_passes_each_sort_of_message_and_finds_a_planted_error():
    messages = [
        result_message(NOWHERE, REPORTS["non_latin_name"], PDF, REPORTS["trend"]),
        result_message(NOWHERE, REPORTS["empty_details"], PDF),
        retraction_message(NOWHERE, REPORTS["awkward_text"]),
    ]
    for message in messages:
        assert parse_message(message.content.decode()).validate()
    with pytest.raises(ValidationError):
        parse_message(messages[1].content.decode().replace("P0001^^^HOSPITAL^MR", "")).validate()


@pytest.mark.parametrize("between_arrived", [True, False])
def test_a_correction_leaves_no_stale_result_and_stays_preliminary(engine, between_arrived):
    first = REPORTS["everything"]
    between = build_report(supersedes=first, mactel=mactel("R"))
    last = build_report(supersedes=between, mactel=None, genes=genes(members=None, calibrated=False))
    deliver(engine.destination, outgoing(first))
    if between_arrived:
        deliver(engine.destination, outgoing(between, replaces=first))
        assert {eye for (code, eye) in chart(engine.messages) if code.startswith("mactel")} == {"R"}
    deliver(engine.destination, outgoing(last, replaces=between))
    assert chart(engine.messages) == chart([hl7.parse(result_message(NOWHERE, last, PDF).content.decode())])
    assert len({(message["OBR.3"], message["OBR.25"]) for message in engine.messages}) == 1
    assert len({message["MSH.10"] for message in engine.messages}) == len(engine.messages)


def test_a_retraction_marks_every_result_wrong_and_the_right_patient_gets_a_new_order(engine):
    deliver(engine.destination, outgoing(FULL))
    retract(engine.destination, outgoing(FULL))
    assert chart(engine.messages) == {}
    deliver(
        engine.destination, outgoing(build_report(PATIENT.model_copy(update={"id": "P2"}), supersedes=FULL))
    )
    sent, withdrawn, corrected = engine.messages
    assert {status for _, status in observations(withdrawn).values()} == {"W"}
    assert (withdrawn["OBR.25"], withdrawn["NTE.3"]) == ("X", wording.retraction(FULL))
    assert "ABCA4" not in str(withdrawn)
    assert sent["OBR.3"] == withdrawn["OBR.3"] != corrected["OBR.3"]
    assert sent["MSH.10"] != withdrawn["MSH.10"]


def test_any_text_arrives_intact_in_its_own_field(engine):
    text = st.text('|^~\\&<,$"\r\n\x0b\x1cFX0 é山И', min_size=1, max_size=6).map("a{}z".format) | st.just(
        '""'
    )

    @given(text, text, text, text.filter(lambda name: "^" not in name))
    def check(patient_id, issuer, accession, family):
        report = with_patient(id=patient_id, issuer=issuer, name=f"{family}^Given")
        report = report.model_copy(update={"study": STUDY.model_copy(update={"accession_number": accession})})
        deliver(engine.destination, outgoing(report))
        message = engine.messages.pop()
        fields = ("PID.3.1.1", "PID.3.1.4", "OBR.18", "PID.5.1.1", "PID.5.1.2")
        assert [message[key] for key in fields] == [patient_id, issuer, accession, family, "Given"]
        assert str(message.segment("PID")[3][0][0]) != '""'

    check()


def test_names_keep_their_spellings_and_put_the_suffix_before_the_prefix(engine):
    deliver(engine.destination, outgoing(with_patient(name="Yamada^Tarou^^Dr^Jr=山田^太郎")))
    assert str(engine.messages[0].segment("PID")[5]) == "Yamada^Tarou^^Jr^Dr^^^A~山田^太郎^^^^^^I"


def test_a_narrow_character_set_is_used_or_the_report_is_held():
    with hl7_receiver(character_set="8859/1") as engine:
        deliver(engine.destination, outgoing(with_patient(name="Müller^Zoë")))
        with pytest.raises(HoldError, match="character_set"):
            deliver(engine.destination, outgoing(with_patient(name="山田")))
    assert [b"M\xfcller^Zo\xeb" in block for block in engine.blocks] == [True]


def test_the_sites_names_and_choices_are_used():
    settings = {
        "receiving_facility": "EYE^2.999.3^ISO",
        "assigning_authorities": {"HOSPITAL": "MRN^2.999.1^ISO"},
    }
    with hl7_receiver(acknowledgement="enhanced", pdf=False, **settings) as engine:
        engine.script.append(answer("CA"))
        deliver(engine.destination, outgoing(FULL))
    (message,) = engine.messages
    assert [message[key] for key in ("MSH.6.1.2", "MSH.15", "PID.3.1.4.2")] == ["2.999.3", "AL", "2.999.1"]
    assert ("18748-4", "2") not in observations(message)


@pytest.mark.parametrize("missing", ["issuer", "birth_date"])
def test_a_patient_whom_the_receiver_could_not_check_is_held(engine, missing):
    with pytest.raises(HoldError, match=missing.replace("_", " ")):
        deliver(engine.destination, outgoing(with_patient(**{missing: ""})))
    assert engine.messages == []


ANSWERS = {
    "slow": (lambda _: [], PassingFaultError, "did not answer", True),
    "dropped": (lambda _: None, PassingFaultError, "closed the connection", True),
    "another message's": (answer("AA", control_id="other"), PassingFaultError, "did not answer", True),
    "nobody's": (answer("AA", control_id=""), PassingFaultError, "did not answer", True),
    "not HL7": (lambda _: [PATIENT.id], HoldError, "no HL7 acknowledgement", True),
    "error": (answer("AE", "ERR|||204^Unknown^HL70357|E"), HoldError, "AE.*unknown key", False),
    "any error": (answer("AE", "ERR|||207|E"), HoldError, "AE", False),
    "unread": (answer("AR", control_id=""), HoldError, "AR", False),
    "version": (answer("CR", "ERR|MSH^1^12^203&Version"), HoldError, "unsupported version", False),
    "locked": (answer("AE", "ERR|||206|E"), PassingFaultError, "locked", False),
    "internal": (answer("AR", "ERR|||207|E"), PassingFaultError, "internal", False),
    "not stored": (answer("CE"), PassingFaultError, "commit error", False),
}


@pytest.mark.parametrize(("script", "kind", "reason", "in_doubt"), ANSWERS.values(), ids=ANSWERS)
def test_down_and_then_any_answer_leads_only_to_the_same_message_again(
    engine, script, kind, reason, in_doubt
):
    delivery = Delivery(FULL)
    with pytest.raises(PassingFaultError, match="cannot be reached"):
        delivery.attempt(NOWHERE)
    assert not delivery.in_doubt
    engine.script.append(script)
    timeout = 0.3 if reason == "did not answer" else 30
    with pytest.raises(kind, match=reason) as fault:
        delivery.attempt(engine.destination.model_copy(update={"timeout_seconds": timeout}))
    assert (delivery.in_doubt, PATIENT.id in str(fault.value)) == (in_doubt, False)
    delivery.attempt(engine.destination)
    first, second = engine.blocks
    assert first == second


def test_a_stale_acknowledgement_is_passed_over(engine):
    engine.script.append(lambda message: [*answer("AE", control_id="other")(message), *accept(message)])
    deliver(engine.destination, outgoing(FULL))
    assert len(engine.messages) == 1


def test_a_port_that_speaks_another_protocol_is_named():
    class Greeter(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 Ready\r\n")
            self.rfile.read()

    with TCPServer(("127.0.0.1", 0), Greeter) as server:
        Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(HoldError, match="does not answer in MLLP"):
            deliver(NOWHERE.model_copy(update={"port": server.server_address[1]}), outgoing(FULL))


def test_tls_needs_a_trusted_certificate_at_both_ends(tmp_path):
    hospital, stranger = authority(tmp_path / "hospital"), authority(tmp_path / "stranger")
    own = hospital.issue("retinode")
    wrong = stranger.issue("retinode").model_copy(update={"ca_file": own.ca_file})
    with hl7_receiver(hospital.issue("engine").server_context(), tls=own) as engine:
        for tls in (wrong, own.model_copy(update={"ca_file": stranger.certificate})):
            with pytest.raises(PassingFaultError):
                deliver(engine.destination.model_copy(update={"tls": tls}), outgoing(FULL))
        probe(engine.destination)
        assert engine.messages == []
        deliver(engine.destination, outgoing(FULL))
    assert len(engine.messages) == 1


def test_a_probe_says_where_nothing_listens():
    with pytest.raises(PassingFaultError, match=f"127.0.0.1:{NOWHERE.port}"):
        probe(NOWHERE)
