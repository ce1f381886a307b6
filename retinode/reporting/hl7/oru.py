"""The ORU^R01 that files a revision, and the one that withdraws it.

Status C means the correction of a final result, so a later revision is P again, under the same order number.
"""

import json
import re
from base64 import b32encode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from retinode.errors import HoldError
from retinode.identity import Study
from retinode.reporting import codes, plain_text, wording
from retinode.reporting.fhir.datatypes import iso_date
from retinode.reporting.fhir.resources import REPORT_TYPE
from retinode.reporting.hl7 import results
from retinode.reporting.hl7.encoding import (
    CODECS,
    ENCODING_CHARACTERS,
    NULL,
    components,
    escaped,
    name_parts,
    person_name,
    segment,
    timestamp,
)
from retinode.reporting.hl7.results import Place, Result
from retinode.reporting.report import MANUFACTURER, Report
from retinode.settings.ehr import Hl7Destination

PRELIMINARY, DELETED, WRONG = "P", "D", "W"  # OBX-11, table 0085
NO_RESULTS = "X"  # OBR-25, table 0123
TEXT, PDF = "1", "2"  # the sub-IDs of the whole report's two forms

Observation = tuple[str, str, Result, str]  # OBX-3, OBX-4, its value and its status


@dataclass(frozen=True)
class Message:
    control_id: str
    content: bytes = field(repr=False)


def result_message(
    destination: Hl7Destination, report: Report, pdf: bytes, replaces: Report | None = None
) -> Message:
    current = results.current(report.findings)
    observations = [
        (_report_code(report), TEXT, _paragraphs(plain_text.lines(report)), PRELIMINARY),
        *(_discrete(report, place, result, PRELIMINARY) for place, result in current.items()),
        *(_discrete(report, place, old, DELETED) for place, old in _filed(replaces) if place not in current),
    ]
    if destination.pdf:
        document = Result("ED", f"^AP^PDF^Base64^{b64encode(pdf).decode()}")
        observations.append((_report_code(report), PDF, document, PRELIMINARY))
    notes = [*wording.alerts(report.findings), wording.AI_NOTICE]
    return _message(destination, report, PRELIMINARY, notes, observations)


def retraction_message(destination: Hl7Destination, report: Report) -> Message:
    notice = [plain_text.plain(wording.retraction(report))]
    filed = results.current(report.findings)
    observations = [
        (_report_code(report), TEXT, _paragraphs(notice), WRONG),
        *(_discrete(report, place, _emptied(result), WRONG) for place, result in filed.items()),
    ]
    if destination.pdf:
        observations.append((_report_code(report), PDF, Result("ED", NULL), WRONG))
    return _message(destination, report, NO_RESULTS, notice, observations)


def _filed(replaced: Report | None) -> list[tuple[Place, Result]]:
    """The places that the receiver may hold a value in, each emptied.

    A later revision may never have arrived, which would leave the results of any before it.
    """
    if replaced is None:
        return []
    known = {place: _emptied(result) for place, result in results.current(replaced.findings).items()}
    places = results.PLACES if replaced.predecessor else known
    return [(place, known.get(place, Result("ST", NULL))) for place in places]


def _emptied(result: Result) -> Result:
    return Result(result.value_type, NULL)


def _paragraphs(lines: Iterable[str]) -> Result:
    return Result("TX", "~".join(map(escaped, lines)))


def _report_code(report: Report) -> str:
    return components(REPORT_TYPE[0], wording.title(report.findings), "LN")


def _discrete(report: Report, place: Place, result: Result, status: str) -> Observation:
    code, sub_id = place
    return (
        components(code.code, results.label(report.findings, place), codes.DICOM_SCHEME),
        sub_id,
        result,
        status,
    )


def _short_id(*sources: str) -> str:
    """20 characters, the most that MSH-10 holds."""
    return b32encode(sha256(json.dumps(sources).encode()).digest()).decode()[:20]


def _observed(study: Study) -> str:
    """With no zone, which the images do not give."""
    day = iso_date(study.date).replace("-", "")
    time = re.match(r"([01]\d|2[0-3])[0-5]\d([0-5]\d)?", study.time.replace(":", ""), re.ASCII)
    return day + time[0] if day and time else day


def _message(
    destination: Hl7Destination,
    report: Report,
    status: str,
    notes: list[str],
    observations: list[Observation],
) -> Message:
    control_id = _short_id(report.uids.sr, status)
    text = "".join(
        [
            _header(destination, report, control_id),
            _patient(destination, report),
            *_order(report, status),
            *(
                segment("NTE", {1: str(number), 2: "L", 3: escaped(plain_text.plain(note))})
                for number, note in enumerate(notes, start=1)
            ),
            *(_observation(report, number, *each) for number, each in enumerate(observations, start=1)),
        ]
    )
    with suppress(UnicodeEncodeError):
        return Message(control_id, text.encode(CODECS[destination.character_set]))
    raise HoldError(
        f"A name or ID has letters that {destination.character_set} lacks. "
        f'Set character_set = "UNICODE UTF-8" for {destination.name}, if it can read that.'
    )


def _header(destination: Hl7Destination, report: Report, control_id: str) -> str:
    ends = (
        *(destination.sending_application, destination.sending_facility),
        *(destination.receiving_application, destination.receiving_facility),
    )
    return segment(
        "MSH",
        {
            2: ENCODING_CHARACTERS,
            **{number: components(*name.split("^")) for number, name in enumerate(ends, start=3)},
            7: timestamp(report.created),
            9: "ORU^R01^ORU_R01",
            10: control_id,
            11: destination.processing_id,
            12: "2.5.1",
            **({15: "AL", 16: "NE"} if destination.acknowledgement == "enhanced" else {}),
            18: destination.character_set,
        },
    )


def _patient(destination: Hl7Destination, report: Report) -> str:
    patient = report.patient
    mapped = destination.assigning_authorities.get(patient.issuer)
    authority = "&".join(map(escaped, mapped.split("^") if mapped else [patient.issuer]))
    return segment(
        "PID",
        {
            1: "1",
            3: f"{escaped(patient.id)}^^^{authority}^MR",
            5: person_name(patient.name),
            7: iso_date(patient.birth_date).replace("-", ""),
            8: patient.sex if patient.sex in ("F", "M", "O") else "",
        },
    )


def _order(report: Report, status: str) -> list[str]:
    """Under Retinode's own order number, so that a retraction cannot cancel the hospital's order."""
    patient, study = report.patient, report.study
    number = components(_short_id(patient.issuer, patient.id, study.uid), MANUFACTURER.upper())
    request = {
        1: "1",
        3: number,
        4: _report_code(report),
        7: _observed(study),
        16: components("", *name_parts(study.referring_physician.split("=")[0])),
        18: escaped(study.accession_number),
        22: timestamp(report.created),
        24: "RAD",  # table 0074 has no code for imaging in 2.5.1
        25: status,
    }
    return [segment("ORC", {1: "RE", 3: number}), segment("OBR", request)]


def _observation(report: Report, number: int, code: str, sub_id: str, result: Result, status: str) -> str:
    return segment(
        "OBX",
        {
            1: str(number),
            2: result.value_type,
            3: code,
            4: sub_id,
            5: result.value,
            6: components(result.unit, "", "UCUM") if result.unit else "",
            11: status,
            14: _observed(report.study),
        },
    )
