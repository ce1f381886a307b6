import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import HoldError
from retinode.reporting.delivery import deliver
from retinode.reporting.report import Format
from retinode.service.stand_ins import ehr_stand_in
from tests.support.deliveries import outgoing
from tests.support.medplum import ACCESSIONS
from tests.support.reports import PATIENT, REPORTS, STUDY, build_report, genes, mactel

FULL = REPORTS["full"]
FILED = ("DiagnosticReport", "Observation", "ImagingStudy", "Device", "Provenance")
OTHER_GENES = {"RS1": 0.5, "CHM": 0.2, "RPGR": 0.1, "RP2": 0.05, "ABCA4": 0.04}


def patient(**changes):
    return PATIENT.model_copy(update=changes)


def chart(ehr):
    return {resource_type: ehr.resources(resource_type) for resource_type in FILED}


def send_as_stored(ehr, report):
    ehr.http.post("", content=outgoing(report).files[Format.FHIR]).raise_for_status()


def hospitals_study(ehr, subject):
    identifier = {"system": "urn:dicom:uid", "value": f"urn:oid:{STUDY.uid}"}
    study = {"resourceType": "ImagingStudy", "identifier": [identifier], "status": "available"}
    return ehr.create(study | {"subject": {"reference": subject}, "description": "From the hospital"})


def assert_held(ehr, report, reason):
    before = chart(ehr), ehr.resources("Patient")
    with pytest.raises(HoldError, match=reason) as held:
        deliver(ehr.destination, outgoing(report))
    assert (chart(ehr), ehr.resources("Patient")) == before
    assert not any(secret in str(held.value) for secret in (report.patient.id, "Sample", "1970", STUDY.uid))


def test_a_report_is_filed_under_its_patient_with_references_that_resolve(ehr):
    ehr.add_patient(patient(id="P0002"))
    subject = {"reference": ehr.add_patient(PATIENT)}
    deliver(ehr.destination, outgoing(FULL))
    (report,) = ehr.resources("DiagnosticReport")
    results = [ehr.read(result["reference"]) for result in report["result"]]
    study = ehr.read(report["imagingStudy"][0]["reference"])
    assert len(results) == len(ehr.resources("Observation")) == 9
    assert all(resource["subject"] == subject for resource in (report, study, *results))
    assert ehr.read(results[0]["device"]["reference"])["manufacturer"] == "Retinode"
    identifier = "{system}|{value}".format(**report["identifier"][0])
    assert identifier.endswith(f"|{report['id']}")
    assert ehr.resources("DiagnosticReport", identifier=identifier) == [report]


def test_a_replay_changes_nothing_even_after_a_later_revision(ehr):
    ehr.add_patient(PATIENT)
    later = build_report(supersedes=FULL, mactel=None)
    deliver(ehr.destination, outgoing(FULL))
    deliver(ehr.destination, outgoing(later))
    before = chart(ehr)
    deliver(ehr.destination, outgoing(later))
    deliver(ehr.destination, outgoing(FULL))
    assert chart(ehr) == before


def test_an_older_revision_never_replaces_a_later_one(ehr):
    ehr.add_patient(PATIENT)
    deliver(ehr.destination, outgoing(build_report(supersedes=FULL)))
    assert_held(ehr, FULL, "later revision")


@pytest.mark.parametrize("send", [send_as_stored, lambda ehr, it: deliver(ehr.destination, outgoing(it))])
def test_a_later_revision_leaves_no_stale_result_though_one_between_was_never_sent(ehr, send):
    ehr.add_patient(PATIENT)
    unsent = build_report(supersedes=FULL, mactel=None)
    last = build_report(supersedes=unsent, mactel=None, genes=genes(OTHER_GENES, members=None))
    send(ehr, FULL)
    (earlier,) = ehr.resources("DiagnosticReport")
    send(ehr, last)
    send(ehr, last)
    (report,) = ehr.resources("DiagnosticReport")
    assert (report["id"], report["issued"]) == (earlier["id"], last.created.isoformat())
    current = ehr.resources("Observation", status="preliminary")
    assert {f"Observation/{each['id']}" for each in current} == {
        each["reference"] for each in report["result"]
    }
    assert [each["code"]["text"].split()[0] for each in current] == ["IRD", *OTHER_GENES]
    cancelled = ehr.resources("Observation", status="cancelled")
    assert len(cancelled) == 3
    assert not any(key.startswith(("value", "component")) for each in cancelled for key in each)
    assert "PRPH2" not in json.dumps(ehr.resources("Observation"))
    assert [len(ehr.resources(kind)) for kind in ("ImagingStudy", "Device", "Provenance")] == [1, 1, 2]


def test_only_a_result_that_was_filed_is_cancelled_and_it_can_return(ehr):
    ehr.add_patient(PATIENT)
    report = None
    for eyes, statuses in [
        ("R", ["preliminary"]),
        ("L", ["cancelled", "preliminary"]),
        ("RL", ["preliminary", "preliminary"]),
    ]:
        report = build_report(supersedes=report, genes=None, screener=None, mactel=mactel(eyes))
        deliver(ehr.destination, outgoing(report))
        assert [each["status"] for each in ehr.resources("Observation")] == statuses


def test_delivery_takes_over_from_a_stored_form_that_an_integrator_sent(ehr):
    subject = ehr.add_patient(PATIENT)
    send_as_stored(ehr, FULL)
    deliver(ehr.destination, outgoing(build_report(supersedes=FULL)))
    assert [report["subject"] for report in ehr.resources("DiagnosticReport")] == [{"reference": subject}]


def test_the_reviewer_is_recorded_and_the_report_stays_preliminary_and_valid(errors_in):
    with ehr_stand_in([PATIENT]) as ehr:
        deliver(ehr.destination, outgoing(FULL))
        deliver(ehr.destination, outgoing(build_report(supersedes=FULL, mactel=None), "<on-call> & co"))
        assert [errors_in(sent) for sent in ehr.transactions] == [{}, {}]
    unreviewed, reviewed = ehr.resources("Provenance")
    assert len(unreviewed["agent"]) == 1
    assert reviewed["agent"][1]["who"] == {"display": "<on-call> & co"}
    assert [report["status"] for report in ehr.resources("DiagnosticReport")] == ["preliminary"]


def test_the_hospitals_imaging_study_is_used_and_left_as_it_is(ehr):
    study = hospitals_study(ehr, ehr.add_patient(PATIENT))
    deliver(ehr.destination, outgoing(FULL))
    link = [{"reference": f"ImagingStudy/{study['id']}"}]
    assert ehr.resources("ImagingStudy") == [study]
    assert ehr.resources("DiagnosticReport")[0]["imagingStudy"] == link
    assert all(each["derivedFrom"] == link for each in ehr.resources("Observation"))


def test_earlier_visits_stay_cited_beside_the_hospitals_imaging_study(ehr):
    study = hospitals_study(ehr, ehr.add_patient(PATIENT))
    deliver(ehr.destination, outgoing(REPORTS["trend"]))
    own, *earlier = ehr.resources("Observation")[0]["derivedFrom"]
    assert (own, len(earlier)) == ({"reference": f"ImagingStudy/{study['id']}"}, 3)


@pytest.mark.parametrize("number", ["A0001", "A,1 &<山>"])
def test_the_report_is_linked_to_its_patients_order_and_encounter(ehr, number):
    subject = ehr.add_patient(PATIENT)
    encounter = {"reference": ehr.add_encounter(subject, start="2026-03-14")}
    ehr.add_order(subject, "A")
    order = ehr.add_order(subject, number, encounter=encounter)
    deliver(
        ehr.destination, outgoing(build_report(study=STUDY.model_copy(update={"accession_number": number})))
    )
    (report,) = ehr.resources("DiagnosticReport")
    assert (report["basedOn"], report["encounter"]) == ([{"reference": order}], encounter)


NOT_ITS_ORDER = {
    "another patient's": [{"subject": "Patient/other"}],
    "another server's patient's": [{"subject": "https://elsewhere.example/{}"}],
    "revoked": [{"status": "revoked"}],
    "in another case": [{"accession_number": "a0001"}],
    "in another system": [{"system": "urn:oid:2.999.8"}],
    "one of two": [{}, {}],
}


@pytest.mark.parametrize("orders", NOT_ITS_ORDER.values(), ids=NOT_ITS_ORDER)
def test_a_doubtful_order_is_not_linked(ehr, orders):
    subject = ehr.add_patient(PATIENT)
    for order in ({"subject": "{}", "accession_number": "A0001"} | each for each in orders):
        ehr.add_order(**order | {"subject": order["subject"].format(subject)})
    deliver(ehr.as_kind(accession_system=ACCESSIONS), outgoing(FULL))
    assert "basedOn" not in ehr.resources("DiagnosticReport")[0]


def test_a_study_that_the_ehr_has_under_another_patient_is_held(ehr):
    ehr.add_patient(PATIENT)
    hospitals_study(ehr, ehr.add_patient(patient(id="P0002")))
    assert_held(ehr, FULL, "another patient")


def test_a_study_resent_under_another_patient_does_not_take_over_the_first_report(ehr):
    ehr.add_patient(PATIENT)
    ehr.add_patient(patient(id="P0002"))
    deliver(ehr.destination, outgoing(FULL))
    assert_held(ehr, build_report(patient(id="P0002"), supersedes=FULL), "another patient")


@pytest.mark.parametrize("resource_type", ["DiagnosticReport", "Observation"])
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"subject": {"reference": "Patient/other"}}, "another patient"),
        ({"status": "final"}, "signed or withdrawn"),
        ({"status": "entered-in-error"}, "signed or withdrawn"),
    ],
)
def test_what_a_person_moved_signed_or_withdrew_is_not_overwritten(ehr, resource_type, edit, reason):
    ehr.add_patient(PATIENT)
    deliver(ehr.destination, outgoing(FULL))
    ehr.update(ehr.resources(resource_type)[0] | edit)
    assert_held(ehr, build_report(supersedes=FULL), reason)


MERGED = {"link": [{"type": "replaced-by", "other": {"reference": "Patient/other"}}]}
DOUBTS = {
    "no match": ([], {}, "no patient"),
    "several": ([PATIENT, PATIENT], {}, "several patients"),
    "another case": ([patient(id="p0001")], {}, "no patient"),
    "another system": ([PATIENT], {"system": "urn:oid:2.999.2"}, "no patient"),
    "another birth date": ([patient(birth_date="19700130")], {}, "another birth date"),
    "birth year only": ([PATIENT], {"birthDate": "1970"}, "another birth date"),
    "no birth date": ([patient(birth_date="")], {}, "no birth date"),
    "inactive": ([PATIENT], {"active": False}, "inactive"),
    "merged": ([PATIENT], MERGED, "merged"),
}


@pytest.mark.parametrize(("registered", "fields", "reason"), DOUBTS.values(), ids=DOUBTS)
def test_any_doubt_in_the_ehr_holds_the_report_and_creates_no_patient(ehr, registered, fields, reason):
    for each in registered:
        ehr.add_patient(each, **fields)
    assert_held(ehr, FULL, reason)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"issuer": ""}, "Set issuer"),
        ({"issuer": "CLINIC"}, "patient_id_systems"),
        ({"birth_date": ""}, "no birth date"),
        ({"birth_date": "19701345"}, "no birth date"),
    ],
)
def test_any_doubt_in_the_images_holds_the_report(ehr, change, reason):
    ehr.add_patient(PATIENT)
    assert_held(ehr, build_report(patient(**change)), reason)


@pytest.mark.parametrize(
    "awkward", ["P0001,X", "P0001&a=b", "P0001#", "P0001|", "P0001$", "P0001\\", "%500001"]
)
def test_an_id_with_search_syntax_never_matches_another_patient(ehr, awkward):
    ehr.add_patient(PATIENT)
    assert_held(ehr, build_report(patient(id=awkward)), "no patient")


@pytest.mark.parametrize("awkward", ["A,B", "A&b=c", "A+B #1", "A/B?", "100%", "<山田>", "A^B~", "p0001"])
def test_an_awkward_id_finds_its_own_patient(ehr, awkward):
    ehr.add_patient(PATIENT)
    subject = ehr.add_patient(patient(id=awkward))
    deliver(ehr.destination, outgoing(build_report(patient(id=awkward))))
    assert ehr.resources("DiagnosticReport")[0]["subject"] == {"reference": subject}


@given(st.lists(st.text("|\\,$&=+%aA é", min_size=1, max_size=4), min_size=2, max_size=2, unique=True))
def test_the_stand_in_tells_any_two_ids_apart(ids):
    people = [patient(id=each) for each in ids]
    with ehr_stand_in(people) as ehr:
        deliver(ehr.destination, outgoing(FULL.model_copy(update={"patient": people[1]})))
    assert [each["subject"] for each in ehr.resources("DiagnosticReport")] == [{"reference": "Patient/2"}]


def test_a_missing_token_is_held_with_what_to_check(ehr):
    with pytest.raises(HoldError, match=r"401.*token"):
        deliver(ehr.destination.model_copy(update={"token": None}), outgoing(FULL))


def test_no_library_logs_the_patient_the_study_or_the_token(ehr, caplog):
    ehr.add_patient(PATIENT)
    with caplog.at_level(logging.DEBUG):
        deliver(ehr.destination, outgoing(FULL))
    assert "Patient/_search" in caplog.text
    assert not any(secret in caplog.text for secret in (PATIENT.id, STUDY.uid, "token-for-tests"))
