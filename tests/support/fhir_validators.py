"""Independent FHIR R4 validators, since each misses errors that another finds."""

import json
from contextlib import contextmanager
from uuid import uuid4

from fhir.resources.R4B.bundle import Bundle
from pydantic import ValidationError

from tests.support.node import node


def _model_errors(bundle):
    try:
        Bundle.model_validate(bundle)
    except ValidationError as error:
        return [f"{problem['loc']}: {problem['msg']}" for problem in error.errors()]
    return []


def collection(resources):
    """A bundle, for validating resources that are sent alone."""
    entries = [{"fullUrl": uuid4().urn, "resource": resource} for resource in resources]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


@contextmanager
def fhir_validators():
    """A function from a bundle to its errors by validator, which is empty for a clean bundle."""
    with node("validate.mjs") as process:

        def errors(bundle):
            print(json.dumps(bundle), file=process.stdin, flush=True)
            found = {"fhir.resources": _model_errors(bundle), **json.loads(process.stdout.readline())}
            return {validator: problems for validator, problems in found.items() if problems}

        yield errors
