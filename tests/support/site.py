"""A node whose jobs are run by hand: the real store, models and peers, without the job engine."""

from contextlib import contextmanager

from sqlalchemy import update

from retinode.identity import Patient
from retinode.reporting.report import Report
from retinode.service.deliveries import Courier
from retinode.service.overview import list_studies, study_history
from retinode.service.priors import Searcher
from retinode.service.revisions import Reviser
from retinode.service.stand_ins import ehr_stand_in, pacs_stand_in
from retinode.service.stored_reports import REPORT_NAME
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, SearchRow, StudyRow, now
from tests.support.instances import arrive


class Site:
    """A node with a bundle that stands for a real one, between a PACS and an EHR."""

    def __init__(self, settings, store, models, pacs, ehr):
        self.settings, self.store, self.models, self.pacs, self.ehr = settings, store, models, pacs, ehr

    def configure(self, **changes):
        self.settings = self.settings.model_copy(update=changes)

    def change(self, name, **changes):
        each = (d.model_copy(update=changes) if d.name == name else d for d in self.settings.destinations)
        self.configure(destinations=tuple(each))

    @property
    def reviser(self):
        return Reviser(self.settings, self.store, self.models)

    @property
    def courier(self):
        return Courier(self.settings, self.store)

    def receive(self, *images, **how):
        arrive(self.store, self.settings, *images, **how)

    def analyse(self):
        """One study's analysis may reopen another, or ask for its priors, which get one try."""
        searcher, searched = Searcher(self.settings, self.store), set()
        while True:
            if studies := self.reviser.ready(10):
                self.reviser.run(studies[0].id, studies[0].job)
            elif searches := [each for each in searcher.ready(10) if each.id not in searched]:
                searched.add(searches[0].id)
                searcher.run(searches[0].id, searches[0].job)
            else:
                return

    def work(self, *images, **how):
        """Receive, then give each job one try without waiting for its back-off. Returns the overview."""
        self.receive(*images, **how)
        with self.store.writing() as session:
            for table in (StudyRow, SearchRow, DeliveryRow):
                session.execute(update(table).where(table.job.is_not(None)).values(due_at=now()))
        self.analyse()
        tried = set()
        while ready := [delivery for delivery in self.courier.ready(10) if delivery.id not in tried]:
            tried.add(ready[0].id)
            self.courier.run(ready[0].id, ready[0].job)
        return list_studies(self.store)[0]

    def study(self, number):
        return study_history(self.store, str(number))

    def report(self, number):
        """The study's last."""
        return Report.model_validate_json((self.study(number).revisions[-1].folder / REPORT_NAME).read_text())

    @property
    def srs(self):
        return [each for each in self.pacs.instances if each.Modality == "SR"]


def states(study):
    """Per revision. A retraction's key has a minus sign."""
    return [
        {"-" * each.is_retraction + each.destination: each.state for each in revision.deliveries}
        for revision in study.revisions
    ]


@contextmanager
def open_site(models, image, **settings):
    with pacs_stand_in() as pacs, ehr_stand_in([Patient.from_header(image, "HOSPITAL")]) as ehr:
        destinations = (pacs.destination, ehr.destination)
        settings = Settings(
            issuer="HOSPITAL", listener={"quiet_seconds": 0}, destinations=destinations, **settings
        )
        with Store.open(settings) as store:
            yield Site(settings, store, models.clinical, pacs, ehr)
