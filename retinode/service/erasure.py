"""Removing all that the node holds of one patient. What destinations were sent is theirs to remove."""

from collections.abc import Sequence

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session

from retinode.errors import RetinodeError
from retinode.service import audit
from retinode.service.stored_reports import read_report
from retinode.settings.node import Settings
from retinode.store import retention
from retinode.store.console_tables import ConfirmationRow
from retinode.store.database import Store
from retinode.store.tables import (
    UNFINISHED_DELIVERIES,
    InstanceRow,
    RequestRow,
    ResultRow,
    RevisionRow,
    SearchRow,
    StudyRow,
)


def studies_of(
    store: Store, settings: Settings, patient_id: str, issuer: str | None
) -> tuple[str, list[int]]:
    """The patient's issuer, and each study with an image of theirs, even one that was since corrected."""
    found: dict[str, set[int]] = {}
    with store.reading() as session:
        for image in session.scalars(
            select(InstanceRow).where(InstanceRow.patient["id"].as_string() == patient_id)
        ):
            found.setdefault(_issuer(settings, image), set()).add(image.study_id)
    if issuer is None and len(found) > 1:
        names = ", ".join(repr(name) for name in sorted(found))
        raise RetinodeError(f"Patients of several issuers have this ID. Give --issuer one of: {names}.")
    issuer = next(iter(found), "") if issuer is None else issuer
    if not patient_id or issuer not in found:
        raise RetinodeError(
            "The node holds nothing of that patient. IDs and issuers must match letter for letter."
        )
    return issuer, sorted(found[issuer])


def erase(store: Store, settings: Settings, patient_id: str, issuer: str | None = None) -> int:
    """Returns how many studies it touched. After a kill, it can be run again."""
    issuer, study_ids = studies_of(store, settings, patient_id, issuer)
    with store.writing() as session:
        studies = session.scalars(select(StudyRow).where(StudyRow.id.in_(study_ids)).with_for_update()).all()
        for study in studies:
            if any(each.is_retraction and each.state in UNFINISHED_DELIVERIES for each in study.deliveries):
                raise RetinodeError(
                    f"A report of study {study.id} is still being withdrawn, which needs its files. "
                    f"Nothing was erased. See `retinode studies {study.id}`."
                )
        for study in studies:
            session.add(audit.entry(audit.Actor.at_terminal(), "erased", study.id))
            images = session.scalars(study.instances.select()).all()
            theirs = [
                each
                for each in images
                if (each.patient["id"], _issuer(settings, each)) == (patient_id, issuer)
            ]
            if others := [each for each in images if each not in theirs and not each.replaced_at]:
                _erase_share(store, session, study, theirs, others[-1], (patient_id, issuer))
            else:
                retention.forget(store, session, study)
        for table in (RequestRow, SearchRow):
            named, issued = (table.patient[key].as_string() for key in ("id", "issuer"))
            session.execute(delete(table).where(named == patient_id, or_(issued == issuer, issued == "")))
    store.drop_old_pages()
    return len(studies)


def _erase_share(
    store: Store,
    session: Session,
    study: StudyRow,
    theirs: Sequence[InstanceRow],
    anothers: InstanceRow,
    patient: tuple[str, str],
) -> None:
    """The study is also, or is now, another patient's, whose images and reports stay."""
    for revision in list(study.revisions):
        folder = store.spool.root / revision.folder
        reported = read_report(store.spool, revision).patient if folder.exists() else None
        if reported is None or (reported.id == patient[0] and reported.issuer in ("", patient[1])):
            retention.remove_folder(folder)
            session.execute(delete(RevisionRow).filter_by(id=revision.id))
    retention.remove_images(store, theirs)
    session.execute(delete(InstanceRow).where(InstanceRow.id.in_([each.id for each in theirs])))
    session.execute(delete(ResultRow).filter_by(study_id=study.id))
    session.execute(delete(ConfirmationRow).filter_by(study_id=study.id, patient_id=patient[0]))
    study.patient_id, study.patient_name = anothers.patient["id"], anothers.patient["name"]
    study.accession_number = ""  # it may be the erased patient's
    if study.retracted_from == patient[0]:
        study.retracted_from = None
    study.note("erased", "Another patient's images and reports were erased from it.")


def _issuer(settings: Settings, image: InstanceRow) -> str:
    return str(image.patient["issuer"] or settings.issuer_for(image.caller))
