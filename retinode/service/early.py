"""Scoring a study's images during its quiet period, so that little is left to do when that ends."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select, update

from retinode.errors import HoldError
from retinode.inference.models import Models
from retinode.service import pipeline
from retinode.service.visits import Holdings, all_files
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import StudyRow, now

PAUSE = timedelta(seconds=0.2)  # between images, before it is worth reading the study's headers again


@dataclass(frozen=True)
class EarlyScorer:
    settings: Settings
    store: Store
    models: Models

    def take(self) -> StudyRow | None:
        """A study with new images that no other worker has taken. Each arrival gets one try."""
        is_new = StudyRow.scored_job.is_distinct_from(StudyRow.job)
        waiting = select(StudyRow).where(
            is_new,
            StudyRow.due_at > now(),
            StudyRow.last_received_at < now() - PAUSE,
            StudyRow.interruptions == 0,
            StudyRow.attempts == 0,
        )
        with self.store.reading() as session:
            study = session.scalar(waiting.order_by(StudyRow.due_at).limit(1))
        if study is None:
            return None
        taking = update(StudyRow).filter_by(id=study.id).where(is_new).values(scored_job=study.job)
        with self.store.writing() as session:
            return study if session.scalar(taking.returning(StudyRow.id)) else None

    def score(self, study: StudyRow) -> None:
        holdings = Holdings(self.settings, self.store)
        with suppress(HoldError):  # its analysis will say why
            instances = holdings.instances(study)
            patient, own = holdings.patient(instances), holdings.images(study, instances)
            earlier = list(map(all_files, holdings.earlier_visits(study, patient)))
            history = pipeline.History(earlier, bool(self.settings.priors.source))
            pipeline.score_early(own.files, patient, own.route, self.models, self.settings, history=history)
