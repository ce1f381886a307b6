import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from retinode.errors import HoldError
from retinode.identity import Patient, sole_patient

PATIENT = Patient(
    issuer="HOSPITAL", id="12", name="Phantom^One", birth_date="19700101", sex="F", is_phantom=True
)


def test_the_images_own_issuer_wins_over_the_configured_one():
    header = Dataset()
    header.PatientID = "A\\12"
    assert Patient.from_header(header, "HOSPITAL") == Patient(issuer="HOSPITAL", id="A\\12")
    header.IssuerOfPatientID = "CLINIC"
    assert Patient.from_header(header, "HOSPITAL").issuer == "CLINIC"


@pytest.mark.parametrize(
    "other",
    [{"id": "13"}, {"id": ""}, {"issuer": "CLINIC"}, {"birth_date": "19700102"}, {"name": "Phantom^Two"}],
)
def test_mixed_identities_are_held_without_naming_anyone(other):
    with pytest.raises(HoldError, match="disagree") as held:
        sole_patient([PATIENT, PATIENT.model_copy(update=other)])
    assert not any(value in str(held.value) for value in ("12", "Phantom", "1970"))


def test_a_study_without_a_patient_id_is_held():
    with pytest.raises(HoldError, match="no patient ID"):
        sole_patient([PATIENT.model_copy(update={"id": ""})])


@given(st.permutations([{}, {"birth_date": ""}, {"name": "PHANTOM^ONE^^"}, {"name": "", "sex": ""}]))
def test_absent_values_and_other_spellings_are_one_patient_in_any_order(variants):
    assert sole_patient([PATIENT.model_copy(update=each) for each in variants]) == PATIENT


def test_one_unmarked_image_makes_the_patient_real():
    assert not sole_patient([PATIENT, PATIENT.model_copy(update={"is_phantom": False})]).is_phantom


@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
def test_an_old_spelling_of_a_date_is_the_same_date():
    header = Dataset()
    header.PatientBirthDate = "1970.01.02"
    assert Patient.from_header(header, "").birth_date == "19700102"
