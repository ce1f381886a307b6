import json

from tests.support.fhir_validators import collection
from tests.support.samples import FOLDER, samples


def test_the_published_samples_are_what_the_code_makes():
    published = {name: (FOLDER / name).read_text(encoding="utf-8") for name in samples()}
    assert published == samples(), "renew them with: python -m tests.support.samples"


def test_the_fhir_samples_are_valid(errors_in):
    made = {name: json.loads(text) for name, text in samples().items() if name.endswith(".json")}
    assert errors_in(made.pop("transaction.json")) == {}
    assert errors_in(collection(made.values())) == {}
