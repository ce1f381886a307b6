import zipfile

import pytest
from pydicom.fileset import FileSet

from retinode.errors import RetinodeError
from retinode.findings import Modality
from retinode.imaging import media
from retinode.imaging.inspection import inspect_files
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.settings.selection import SelectionSettings

STUDY = make_study(Phantom(1), modalities=[Modality.FAF])


def verdicts(path):
    return {
        each.path: (each.kind, each.eye) for each in inspect_files([path], SelectionSettings(), pixels=True)
    }


@pytest.fixture
def archive(tmp_path):
    right, left = save_study(STUDY, tmp_path / "study")
    with zipfile.ZipFile(tmp_path / "Export.ZIP", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.write(right, "visit/right")
        packed.writestr("../../left", left.read_bytes())
    return tmp_path / "Export.ZIP"


def test_a_zip_is_read_in_private_and_leaves_nothing_behind(archive, tmp_path, monkeypatch):
    (scratch := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))

    assert verdicts(archive) == {
        f"{archive}/visit/right": ("faf55", "R"),
        f"{archive}/../../left": ("faf55", "L"),
    }
    assert list((tmp_path / "a").rglob("*")) == [scratch]


def test_a_zip_that_is_too_large_or_cut_short_is_refused(archive, monkeypatch):
    monkeypatch.setattr(media, "MAX_ZIP_BYTES", 1000)
    with pytest.raises(RetinodeError, match="Unpack it"):
        verdicts(archive)
    archive.write_bytes(archive.read_bytes()[:-50])
    with pytest.raises(RetinodeError, match="damaged or incomplete"):
        verdicts(archive)


def test_a_dicomdir_gives_the_files_that_it_lists_in_any_letter_case(tmp_path):
    disc = FileSet()
    for image in STUDY.values():
        disc.add(image)
    disc.write(tmp_path)
    save_study(make_study(Phantom(2), modalities=[Modality.IR]), tmp_path / "unlisted")
    (tmp_path / "PT000000").rename(tmp_path / "pt000000")

    found = verdicts(tmp_path / "DICOMDIR")

    assert sorted(found.values()) == [("faf55", "L"), ("faf55", "R")]
    next(tmp_path.rglob("IM*")).unlink()
    with pytest.raises(RetinodeError, match="1 file"):
        verdicts(tmp_path / "DICOMDIR")
