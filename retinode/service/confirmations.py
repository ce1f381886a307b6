"""What genetic tests found: the site's own measure of the shortlist, and a cohort to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Select, delete, func, select

from retinode.errors import RetinodeError
from retinode.findings import SHORTLIST_LENGTH
from retinode.genes import is_gene_class
from retinode.imaging.rules import EN_FACE_CLASSES, TOMOGRAPHY_CLASS
from retinode.service.actions import current_revision, find_study, named_person
from retinode.service.stored_reports import read_report
from retinode.store.console_tables import ConfirmationRow
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, StudyRow, StudyState, now

COHORT_COLUMNS = ("path", "patient_id", "label")
_STILL_HOLDS = (ConfirmationRow.patient_id == StudyRow.patient_id) & StudyRow.retracted_from.is_(None)


@dataclass(frozen=True)
class Tally:
    """Of the patients whose reports one bundle made."""

    bundle_hash: str
    is_phantom: bool
    patients: int
    shortlisted: int  # their report had a shortlist
    listed: int  # and the model lists their gene
    in_top_five: int
    with_set: int  # of those listed, since a set claims nothing for other genes
    in_set: int


@dataclass(frozen=True)
class Cohort:
    rows: Sequence[tuple[str, str, str]]  # under COHORT_COLUMNS
    files: dict[str, Path]  # from a path beside the table to the spool's file
    studies: Sequence[int]
    left_out: int  # patients


def confirm(store: Store, study_name: str, gene: str, person: str, number: int | None = None) -> None:
    """The journal is logged, so it does not name the gene."""
    person = named_person(person, "who records it")
    if not is_gene_class(gene):
        raise RetinodeError("That is not the symbol of a gene that is known to cause retinal disease.")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        revision = current_revision(study, number)
        report = read_report(store.spool, revision)
        genes = report.findings.genes
        ranking = (
            sorted(genes.probabilities, key=genes.probabilities.__getitem__, reverse=True) if genes else []
        )
        session.execute(delete(ConfirmationRow).filter_by(study_id=study.id))
        session.add(
            ConfirmationRow(
                study_id=study.id,
                patient_id=study.patient_id,
                gene=gene,
                person=person,
                recorded_at=now(),
                revision=revision.number,
                bundle_hash=revision.bundle_hash,
                is_phantom=report.patient.is_phantom,
                had_shortlist=bool(genes),
                rank=ranking.index(gene) + 1 if gene in ranking else None,
                is_in_set=gene in genes.conformal_set.genes if genes and genes.conformal_set else None,
            )
        )
        study.note("confirmed", "A genetic result was recorded.", revision=revision.number, person=person)


def unconfirm(store: Store, study_name: str, person: str) -> None:
    person = named_person(person, "who removes it")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        if not (row := session.scalar(select(ConfirmationRow).filter_by(study_id=study.id))):
            raise RetinodeError(f"Study {study.id} has no confirmed result.")
        session.delete(row)
        study.note("unconfirmed", "Its genetic result was removed.", person=person)


def confirmation_of(store: Store, study_id: int) -> ConfirmationRow | None:
    with store.reading() as session:
        return session.scalar(
            select(ConfirmationRow).join(StudyRow).where(_STILL_HOLDS, StudyRow.id == study_id)
        )


def tallies(store: Store) -> list[Tally]:
    """The bundle with the latest result first."""
    row = ConfirmationRow

    def count(condition: ColumnElement[bool]) -> ColumnElement[int]:
        return func.count().filter(condition)

    is_listed = row.rank.is_not(None)
    query = select(
        *(row.bundle_hash, row.is_phantom, func.count(), count(row.had_shortlist.is_(True))),
        *(count(is_listed), count(row.rank <= SHORTLIST_LENGTH)),
        *(count(is_listed & row.is_in_set.is_not(None)), count(row.is_in_set.is_(True))),
    )
    query = query.where(row.id.in_(_latest_per_patient())).group_by(row.bundle_hash, row.is_phantom)
    with store.reading() as session:
        return [Tally(*each) for each in session.execute(query.order_by(func.max(row.recorded_at).desc()))]


def cohort(store: Store) -> Cohort:
    """Each patient's confirmed studies that still have images, under the gene that was recorded last.

    Phantoms are left out once there is a patient, as they would make the bundle a demonstration.
    """
    confirmed = select(ConfirmationRow, StudyRow).join(StudyRow).where(_STILL_HOLDS)
    scans = select(InstanceRow.path).where(
        InstanceRow.replaced_at.is_(None), InstanceRow.sop_class_uid.in_([*EN_FACE_CLASSES, TOMOGRAPHY_CLASS])
    )
    with store.reading() as session:
        found = session.execute(confirmed.order_by(ConfirmationRow.id)).all()
        are_phantoms = all(row.is_phantom for row, _ in found)
        has_issuers = len({study.patient_issuer for _, study in found}) > 1
        patients = [
            f"{study.patient_issuer}:{study.patient_id}" if has_issuers else study.patient_id
            for _, study in found
        ]
        genes = {patient: row.gene for patient, (row, _) in zip(patients, found, strict=True)}
        rows, files, studies = [], {}, []
        for patient, (row, study) in zip(patients, found, strict=True):
            paths = [store.spool.root / each for each in session.scalars(scans.filter_by(study_id=study.id))]
            is_settled = study.state not in (StudyState.HELD, StudyState.QUEUED)  # on whose images they are
            if is_settled and row.is_phantom == are_phantoms and paths and all(map(Path.exists, paths)):
                rows.append((f"images/{study.id}", patient, genes[patient]))
                files.update({f"images/{study.id}/{path.name}": path for path in paths})
                studies.append(study.id)
    if not rows:
        raise RetinodeError("No study with a confirmed result has its images here.")
    return Cohort(rows, files, studies, left_out=len(genes) - len({patient for _, patient, _ in rows}))


def _latest_per_patient() -> Select[int]:
    latest = select(func.max(ConfirmationRow.id)).join(StudyRow).where(_STILL_HOLDS)
    return latest.group_by(ConfirmationRow.patient_id, StudyRow.patient_issuer).correlate(None)
