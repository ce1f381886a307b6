"""A backfill that fills a training cohort: a folder of DICOM files, and the sheet that labels them."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retinode.identity import Patient
from retinode.imaging.rules import EN_FACE_CLASSES, TOMOGRAPHY_CLASS
from retinode.service.backfill.finding import Visit
from retinode.service.backfill.pulling import Cells, save_table
from retinode.service.visits import Images
from retinode.store.spool import make_private_folder

COHORT_NAME = "cohort.csv"
FIRST_COLUMNS = ("path", "patient_id", "label", "date")


@dataclass(frozen=True)
class CohortFolder:
    folder: Path
    lines: list[Cells] = field(default_factory=list)

    def __call__(self, visit: Visit, patient: Patient, studies: Sequence[Images]) -> Cells:
        for images in studies:
            path = f"images/{hashlib.sha256(images.study.uid.encode()).hexdigest()[:24]}"
            self._copy(images, self.folder / path)
            self.lines.append({**visit.cells, "path": path, "date": visit.iso_date})
        return {"status": "copied"}

    def save(self) -> None:
        """The list's other columns, such as family_id and split, carry over. Birth dates do not."""
        columns = dict.fromkeys([*FIRST_COLUMNS, *(column for line in self.lines for column in line)])
        save_table(self.folder / COHORT_NAME, [each for each in columns if each != "birth_date"], self.lines)

    def _copy(self, images: Images, target: Path) -> None:
        """Copies, not links, so that editing the cohort's files cannot change what the node holds."""
        make_private_folder(target)
        current = {file.path.name for file in images.files}
        for copy in target.glob("*.dcm"):
            if copy.name not in current:  # corrected or set aside since an earlier run
                copy.unlink()
        for file in images.files:
            is_image = file.reference().sop_class_uid in (*EN_FACE_CLASSES, TOMOGRAPHY_CLASS)
            if is_image and not (target / file.path.name).exists():
                shutil.copy(file.path, partial_file := self.folder / ".copying")
                partial_file.replace(target / file.path.name)
