import shutil
from collections import Counter
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from retinode.bundle import Bundle, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, draw_bscans, make_study, save_study
from retinode.imaging.preparation import prepare_images
from retinode.imaging.selection import select
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.settings.selection import SelectionSettings
from retinode.sheets import write_csv
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.cohort.listing import Role, read_listing
from retinode.training.cohort.scans import Stage
from retinode.training.cohort.splitting import SplitRules
from retinode.training.cohort.uses import CohortFile, for_training, held_out
from tests.support.bundles import altered_bundle
from tests.support.outside import shared

SMALL = ImagePreparation(size=32)
GENES = ["ABCA4"] * 22 + ["PCARE"] * 14 + ["RHO"] * 4


@pytest.fixture(autouse=True)
def site_key(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, str(tmp_path / "site.key"))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(60):
        coarse = np.random.default_rng(number).integers(0, 200, (4, 4), np.uint8)
        Image.fromarray(coarse).resize((64, 64)).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def rows(pictures):
    return [
        {"path": pictures / f"{number}.png", "patient_id": f"P{number}", "label": gene, "modality": "faf"}
        for number, gene in enumerate(GENES)
    ]


def sheet(folder, rows, **options):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(folder / "cohort.csv", columns, [[row.get(column, "") for column in columns] for row in rows])
    return CohortFile(folder / "cohort.csv", **options)


def trained(folder, rows, task=Task.GENES, preparation=SMALL, seed=0, **options):
    file = sheet(folder, rows, **options)
    return for_training(file, task, preparation, SplitRules(seed=seed), folder / "bundle", folder)


def bundle_of(folder, data):
    """A bundle whose gene task has seen this cohort."""
    entry = altered_bundle(folder / "bundle", screener=None, mactel=None).manifest.genes
    return set_task(
        folder / "bundle", Task.GENES, entry.model_copy(update={"seen": data.record(folder / "bundle")})
    )


def test_every_problem_is_listed_at_once_by_row(rows, tmp_path):
    rows[0]["path"] = "gone.png"
    rows[1]["modality"] = ""
    rows[2]["eye"] = "third"
    rows[3]["label"] = ""
    rows[4]["patient_id"] = "P30"
    rows[5]["label"] = "EVR1"
    rows[6]["patient_id"] = "p7"

    with pytest.raises(RetinodeError) as error:
        trained(tmp_path, rows)

    expected = [
        "no file",
        "needs a modality",
        "'third'",
        "label is empty",
        "2 labels",
        "FZD4 and LRP5",
        "spellings",
    ]
    for number, (line, words) in enumerate(zip(str(error.value).splitlines()[1:], expected, strict=True), 2):
        assert line.startswith(f"  row {number}: ")
        assert words in line


def test_the_real_cohort_names_its_five_patients_with_two_labels():
    with pytest.raises(RetinodeError) as error:
        read_listing(shared("kermany-oct/manifest.csv"), Task.GENES)

    assert str(error.value).count(" labels: ") == 5


def test_other_column_names_symbols_and_row_orders_give_the_same_cohort(rows, tmp_path):
    clean = trained(tmp_path, rows)
    respelt = [
        {
            "Gene": {"PCARE": "c2orf71"}.get(row["label"], row["label"].lower()),
            "patient.number": row["patient_id"],
            "file.path": str(row["path"]).replace("/", "\\"),
            "Modality": "BAF",
            "family_id": "N/A",
        }
        for row in reversed(rows)
    ]

    other = trained(tmp_path, respelt)

    assert (other.cohort.digest, other.roles, other.classes) == (
        clean.cohort.digest,
        clean.roles,
        ("ABCA4", "PCARE"),
    )


@pytest.mark.parametrize(("column", "label"), [("Gene", "ABCA4"), ("diagnosis", "Stargardt")])
def test_the_label_column_may_be_one_that_would_be_found_anyway(rows, tmp_path, column, label):
    row = {name: cell for name, cell in rows[0].items() if name != "label"}
    file = sheet(tmp_path, [row | {"gene": "ABCA4", "diagnosis": "Stargardt"}], label_column=column)

    assert file.listing(Task.GENES).sources[0].label == label


@pytest.mark.parametrize("label", ["Unsolved", "Stargardt disease", "cone dystrophy", "RP", "ABC4A"])
def test_what_may_be_inherited_is_never_taken_for_a_look_alike(rows, tmp_path, label):
    look_alikes = ["AZOOR", "resolved CSCR", "geographic atrophy", "MacTel2", "non-IRD", "0"]
    rows = [row | {"label": text} for row, text in zip(rows, [*look_alikes, label], strict=False)]

    assert {each.label for each in sheet(tmp_path, rows[:-1]).listing(Task.SCREENER).sources} == {"other"}
    with pytest.raises(RetinodeError, match=f"row 8: label '{label}' may be inherited"):
        sheet(tmp_path, rows).listing(Task.SCREENER)


def test_a_diagnosis_is_not_read_as_the_gene_that_once_had_its_name(rows, tmp_path):
    rows = [row | {"label": text} for row, text in zip(rows, ["RP", "LCA", "CRD", "RDS"], strict=False)]

    labels = [each.label for each in sheet(tmp_path, rows).listing(Task.GENES).sources]

    assert labels == ["RP", "LCA", "CRD", "PRPH2"]


def test_a_class_that_is_no_gene_is_named_before_training(rows, tmp_path):
    assert "not serve" not in str(trained(tmp_path, rows).account())
    rows = [row | {"label": "unsolved"} if row["label"] == "PCARE" else row for row in rows]

    assert trained(tmp_path, rows).account()[-1].endswith("these are not genes: unsolved.")


def test_what_is_lost_is_counted_at_each_stage(rows, tmp_path):
    (tmp_path / "cut.png").write_bytes(rows[0]["path"].read_bytes()[:200])
    Image.new("L", (64, 64)).save(tmp_path / "blank.png")
    shutil.copy(rows[0]["path"], tmp_path / "copy.png")
    rows += [rows[0] | {"path": name} for name in ("cut.png", "blank.png", "copy.png")]

    data = trained(tmp_path, rows)

    lost = Counter(loss.stage for loss in data.cohort.losses)
    assert lost == {Stage.UNREADABLE: 1, Stage.UNUSABLE: 1, Stage.REPEATED: 1, Stage.RARE_CLASS: 4}
    assert "      4 lost: in a class with too few patients" in data.account()


@settings(max_examples=15)
@given(st.lists(st.integers(0, 45), min_size=40, max_size=40), st.integers(0, 99))
def test_no_family_is_on_two_sides_and_each_gene_has_three_test_patients(
    pictures, tmp_path_factory, families, seed
):
    rows = [
        {"path": pictures / f"{n}.png", "patient_id": n, "label": gene, "modality": "faf"}
        | {"family_id": f"{gene}-{family}-{n % 4}"}
        for n, (gene, family) in enumerate(zip(GENES, families, strict=True))
    ]

    data = trained(tmp_path_factory.mktemp("split"), rows, seed=seed)

    sides = {(entry.source.family, data.roles[entry.patient]) for entry in data.cohort.entries}
    assert len(sides) == len(dict(sides))
    counts = Counter((entry.label, data.roles[entry.patient]) for entry in data.cohort.entries)
    assert all(counts[gene, Role.TEST] >= 3 and counts[gene, Role.TRAIN] for gene in data.classes)


def test_a_given_split_is_kept_and_validation_is_drawn_from_training(rows, tmp_path):
    for number, row in enumerate(rows):
        row["split"] = "Test" if number % 5 == 0 else "train"

    data = trained(tmp_path, rows)

    assert set(data.part(Role.TEST).present) == {f"P{number}" for number in range(0, 36, 5)}
    assert 4 <= len(data.part(Role.VALIDATION).present) <= 8


@pytest.mark.parametrize("column", ["family_id", "path"])
def test_a_given_split_may_not_part_relatives_or_copies_of_an_image(rows, tmp_path, column):
    for number, row in enumerate(rows):
        row.update(split="train" if number else "test", family_id=number)
    rows[1][column] = rows[0][column]

    with pytest.raises(RetinodeError, match="shares a family, a DICOM ID or an image"):
        trained(tmp_path, rows)


def test_a_bundles_tasks_share_one_split(rows, pictures, tmp_path):
    genes = trained(tmp_path, rows)
    bundle_of(tmp_path, genes)
    rows += [
        rows[0] | {"path": pictures / f"{n}.png", "patient_id": n, "label": "uveitis"} for n in range(40, 60)
    ]

    screener = trained(tmp_path, rows, Task.SCREENER, seed=1)

    assert genes.roles.items() < screener.roles.items()
    assert Counter(entry.label for entry in screener.cohort.entries) == {"IRD": 40, "other": 20}


@pytest.mark.parametrize("disguise", ["none", "new IDs", "new images", "relatives"])
def test_seen_patients_are_left_out_however_they_come_back(rows, pictures, tmp_path, disguise):
    for number, row in enumerate(rows):
        row["family_id"] = f"F{number}"
    data = trained(tmp_path, rows)
    bundle = bundle_of(tmp_path, data)
    unseen = {f"F{n}" for n in range(20) if data.roles[f"P{n}"] is Role.TEST}
    later = [row | {"was": row["family_id"]} for row in rows[:20]]
    for number, row in enumerate(later):
        if disguise in ("new IDs", "relatives"):
            row["patient_id"] = f"Q{number}"
        if disguise in ("new images", "relatives"):
            row["path"] = pictures / f"{40 + number}.png"
        if disguise != "relatives":
            del row["family_id"]
    file = sheet(tmp_path, later)

    kept = held_out(file, file.prepare(Task.GENES, SMALL, bundle, tmp_path), bundle, Role.TEST)

    assert unseen
    assert {entry.source.columns["was"] for entry in kept.entries} == unseen
    assert any("was trained on" in note for note in kept.notes)


def test_a_bundle_holds_no_id_and_is_not_trusted_without_its_key(rows, tmp_path):
    bundle = bundle_of(tmp_path, trained(tmp_path, rows))
    assert b"p1" not in bundle.read(bundle.manifest.genes.seen).lower()
    assert (tmp_path / "site.key").stat().st_mode & 0o077 == 0
    (tmp_path / "site.key").unlink()
    file = sheet(tmp_path, rows)
    cohort = file.prepare(Task.GENES, SMALL, bundle, tmp_path)

    with pytest.raises(RetinodeError, match="another key"):
        held_out(file, cohort, bundle, Role.TEST)
    assert len(held_out(sheet(tmp_path, rows, other_site=True), cohort, bundle, Role.TEST).present) == 40


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    study = make_study(Phantom(1, "CHM"), columns=256, date=date(2024, 3, 1))
    study["faf_L"].HorizontalFieldOfView = 30.0
    return save_study(study, tmp_path_factory.mktemp("visit"))[0].parent


def test_a_folder_of_dicom_gives_the_pixels_that_serving_reads(visit, tmp_path):
    file = sheet(tmp_path, [{"path": visit, "patient_id": 1, "label": "CHM"}])

    cohort = file.prepare(Task.GENES, SMALL, Bundle.open("demo"), tmp_path)

    scans = select(read_headers([visit])[0], SelectionSettings()).scans
    for modality in Modality:
        served = [
            image
            for scan in scans
            if scan.modality is modality
            for image in prepare_images(scan, SMALL).pixels
        ]
        prepared = cohort.examples(modality, ["CHM"]).pixels(slice(None))
        assert sorted(map(bytes, prepared)) == sorted(map(bytes, served))
    assert [loss.stage for loss in cohort.losses] == [Stage.NOT_SELECTED]
    assert all(entry.is_phantom for entry in cohort.entries)


def test_each_volume_takes_the_nearest_grading_of_its_eye_within_six_months(visit, tmp_path):
    gradings = tmp_path / "gradings.csv"
    gradings.write_text(
        "Patient;Eye;Date;Grade\n01;OD;1.1.2024;2\n01;OD;1.4.2024;Grade 3\n01;OS;1.1.2023;1\n"
    )
    file = sheet(tmp_path, [{"path": visit, "patient_id": 1}], gradings=gradings)

    cohort = file.prepare(Task.MACTEL, ViewPreparation(size=32), None, tmp_path)

    assert {entry.eye: entry.label for entry in cohort.entries} == {"R": "3", "L": ""}
    assert cohort.examples(Modality.OCT, ["3"]).shape == (20, 32, 32)


def test_one_scan_with_two_grades_is_a_problem(visit, tmp_path):
    file = sheet(tmp_path, [{"path": visit, "patient_id": 1, "label": grade, "eye": "R"} for grade in (1, 2)])

    with pytest.raises(RetinodeError, match="another label in row 2"):
        file.prepare(Task.MACTEL, ViewPreparation(size=32), None, tmp_path)


def test_a_plain_bscan_never_stands_in_for_a_volume(tmp_path):
    Image.fromarray(draw_bscans(Phantom(1), "R", [0])[0]).save(tmp_path / "bscan.png")
    file = sheet(tmp_path, [{"path": "bscan.png", "patient_id": 1, "label": 0, "modality": "oct"}])

    assert file.prepare(Task.MACTEL, ViewPreparation(views=1), None, tmp_path).entries
    with pytest.raises(RetinodeError, match="the model reads a volume"):
        file.prepare(Task.MACTEL, ViewPreparation(), None, tmp_path)
