"""A backfill that analyses each visit, for a table of results."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from retinode.findings import EYES, SHORTLIST_LENGTH, Findings, Indication
from retinode.identity import Patient
from retinode.inference.models import Models
from retinode.service.backfill import pulling
from retinode.service.backfill.finding import Visit
from retinode.service.backfill.pulling import Cells
from retinode.service.pipeline import History, analyse_study
from retinode.service.visits import Holdings, Images, all_files
from retinode.store.tables import Origin, ResultRow, StudyRow

RANKS = range(1, SHORTLIST_LENGTH + 1)
COLUMNS = (
    *pulling.COLUMNS,
    *("demonstration", "alerts", "ird_score", "ird_suggested"),
    *(name for rank in RANKS for name in (f"gene_{rank}", f"gene_{rank}_score")),
    "conformal_set",
    *(f"mactel_{eye}_{name}" for eye in EYES for name in ("grade", "severity")),
    *("earlier_visits", "bundle"),
)


@dataclass(frozen=True)
class Analyser:
    holdings: Holdings
    models: Models
    route: frozenset[Indication]
    delivers: bool

    def __call__(self, visit: Visit, patient: Patient, studies: Sequence[Images]) -> Cells:
        settings, store, study = self.holdings.settings, self.holdings.store, studies[0].study
        earlier = self.holdings.earlier_visits(study, patient)
        history = History(list(map(all_files, earlier)), use_for_genes=bool(settings.priors.source))
        model = self.models.identity
        # A file in the spool is named for its content.
        files = sorted(file.path.name for each in (studies, *earlier) for file in all_files(each))
        inputs = files, sorted(self.route), history.use_for_genes, settings.selection, patient
        basis = hashlib.sha256(repr((inputs, model.bundle_hash, model.software_version)).encode()).hexdigest()
        with store.reading() as session:
            result = session.scalar(select(ResultRow).filter_by(study_id=study.id, basis=basis))
        if result is None:
            analysis = analyse_study(
                all_files(studies),
                patient,
                self.route,
                self.models,
                settings,
                history=history,
                study_uid=study.uid,
            )
            assert analysis
            result = ResultRow(study_id=study.id, basis=basis, cells=_cells(analysis.findings))
            with store.writing() as session:
                session.add(result)
        if self.delivers:
            self._hand_to_node(studies)
        return result.cells

    def _hand_to_node(self, studies: Sequence[Images]) -> None:
        """From here on they are treated as if PACS had sent them to the route, review included."""
        with self.holdings.store.writing() as session:
            for each in studies:
                study = session.get_one(StudyRow, each.study.id, with_for_update=True)
                if study.origin != Origin.LIVE:
                    for instance in session.scalars(study.instances.select()):
                        instance.route = sorted(map(str, self.route))
                    study.origin = Origin.LIVE
                    study.note("received", "From a backfill that delivers.")
                    study.requeue()


def _cells(findings: Findings) -> Cells:
    cells: Cells = {
        "status": "analysed" if findings.analysed else "not analysed",
        "reason": " ".join(
            f"{':'.join(filter(None, (each.task, each.eye)))}={each.cause}" for each in findings.not_assessed
        ),
        "demonstration": findings.demonstration,
        "alerts": " ".join(findings.alerts),
        "earlier_visits": len(findings.earlier_visits),
        "bundle": findings.model.bundle_hash[:12],
    }
    if screener := findings.screener:
        cells |= {"ird_score": round(screener.probability, 4), "ird_suggested": screener.suggests_ird}
    if genes := findings.genes:
        for rank, gene in zip(RANKS, genes.shortlist, strict=False):
            cells |= {f"gene_{rank}": gene, f"gene_{rank}_score": round(genes.probabilities[gene], 4)}
        cells["conformal_set"] = " ".join(genes.conformal_set.genes) if genes.conformal_set else None
    for eye, result in findings.mactel.by_eye.items() if findings.mactel else ():
        cells |= {f"mactel_{eye}_grade": result.grade, f"mactel_{eye}_severity": round(result.severity, 1)}
    return cells
