"""An ORU^R01 over MLLP. There is no way to look for one, so every resend has the same message ID."""

from retinode.errors import HoldError, PassingFaultError
from retinode.peers import mllp
from retinode.reporting.delivery.chart import check_identifiable
from retinode.reporting.hl7 import (
    Acknowledgement,
    Message,
    read_acknowledgement,
    result_message,
    retraction_message,
)
from retinode.reporting.report import Format, Outgoing
from retinode.settings.ehr import Hl7Destination


def send(destination: Hl7Destination, outgoing: Outgoing) -> None:
    outgoing.set_in_doubt(outgoing.in_doubt)  # if it fails before sending, it adds nothing to withdraw
    report = outgoing.report
    check_identifiable(report.patient, destination.name)
    message = result_message(destination, report, outgoing.files[Format.PDF], outgoing.replaces)
    _transmit(destination, message, outgoing)


def retract(destination: Hl7Destination, outgoing: Outgoing) -> None:
    _transmit(destination, retraction_message(destination, outgoing.report), outgoing)


def probe(destination: Hl7Destination) -> None:
    with mllp.connect(destination) as link:
        link.check_welcome()


def _transmit(destination: Hl7Destination, message: Message, outgoing: Outgoing) -> None:
    name = destination.name
    with mllp.connect(destination) as link:
        outgoing.set_in_doubt(True)
        answer = _answer(link, message)
    if answer.accepts:
        return
    outgoing.set_in_doubt(outgoing.in_doubt)
    refusal = f"{name} answered message {message.control_id} with {answer}."
    raise PassingFaultError(refusal) if answer.may_pass else HoldError(f"{refusal} Its log has the details.")


def _answer(link: mllp.Link, message: Message) -> Acknowledgement:
    frames = link.exchange(message.content)
    while answer := read_acknowledgement(next(frames)):
        # A receiver that could not read the message cannot quote its ID.
        if answer.control_id == message.control_id or not (answer.control_id or answer.accepts):
            return answer
    raise HoldError(f"{link.destination.name} answered with no HL7 acknowledgement. Its log has the details.")
