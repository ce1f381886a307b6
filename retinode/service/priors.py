"""The job of fetching one study's priors. It has a queue of its own, so a slow PACS delays no analysis."""

import hashlib

from retinode.identity import Patient
from retinode.service.visits import prior_dates
from retinode.settings.priors import PriorsSettings
from retinode.store.tables import SearchRow, StudyRow, now


def search_for(study: StudyRow, patient: Patient, priors: PriorsSettings) -> SearchRow | None:
    """The locked study's search, begun now unless it was already asked. None where it can have no priors."""
    if not (patient.issuer and priors.max_visits and prior_dates(study.date, priors)):
        return None
    asked = [patient.issuer, patient.id, patient.birth_date, study.date, priors.model_dump_json()]
    question = hashlib.sha256(repr(asked).encode()).hexdigest()
    search = study.search = study.search or SearchRow()
    if search.question != question:
        search.question, search.patient = question, patient.model_dump()
        search.started_at, search.is_complete = now(), False
        search.settle()
        search.schedule(now())
    return search
