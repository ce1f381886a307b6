"""What else users wait for. The demonstration bundle keeps the networks out of these figures."""

import os
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import dcmread

from benchmarks import kermany
from benchmarks.full_size_studies import another_study
from retinode.bundle import Bundle
from retinode.findings import Modality, Task
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import GENE_SIGNS, Phantom, make_study, save_study
from retinode.inference.models import Models
from retinode.manifest import ImagePreparation
from retinode.reporting import fhir
from retinode.reporting.encapsulated_pdf import encapsulate
from retinode.reporting.pdf import pdf
from retinode.reporting.render import render
from retinode.reporting.structured_report import structured_report
from retinode.service.offline import report_on
from retinode.settings.node import DEFAULT_ROUTES, Settings
from retinode.sheets import write_csv
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.cohort.uses import CohortFile
from tests.support.dcmqrscp import dcmqrscp
from tests.support.running_node import RETINODE, write_config

INSPECTED, VISITS, PATIENTS = 10_000, 8, 60

Rows = Iterator[tuple[str, str, str]]


def fastest(work: Callable[[], object], times: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(times))


def command(*arguments: object, times: int = 1) -> float:
    line = [*RETINODE, *map(str, arguments)]
    return fastest(lambda: subprocess.run(line, stdout=subprocess.DEVNULL, check=True), times)


def inspecting(study: list[Path], folder: Path) -> Rows:
    """The en-face images of many studies, without their pixels, which it does not read."""
    folder.mkdir()
    for name, path in enumerate(en_face := [path for path in study if "oct" not in path.name]):
        header = dcmread(path, stop_before_pixels=True)
        header.save_as(folder / "template")
        template = (folder / "template").read_bytes()
        for number in range(INSPECTED // len(en_face)):
            content = template
            for uid in (header.StudyInstanceUID.encode(), header.SOPInstanceUID.encode()):
                content = content.replace(uid, uid[:-5] + b"%05d" % number)
            (folder / f"{number}-{name}.dcm").write_bytes(content)
    (folder / "template").unlink()
    yield f"`retinode inspect` on {INSPECTED:,} files", f"{command('inspect', folder, '--json'):.1f} s", ""


def reporting(study: list[Path]) -> Rows:
    models = Models.load(Bundle.open("demo"))

    def report_from_files():
        return report_on(read_headers(study)[0], DEFAULT_ROUTES["RETINODE_ALL"], models, Settings())

    report = report_from_files()
    again = fastest(lambda: render(report_from_files()), 5)
    yield "A study that was scored early, from its files to every format", f"{again:.2f} s", "0.5 s"
    document = pdf(report)
    formats = {
        "SR": lambda: structured_report(report),
        "PDF": lambda: pdf(report),
        "PDF in DICOM": lambda: encapsulate(report, document),
        "FHIR": lambda: fhir.transaction(report, document),
    }
    yield (
        "Each format",
        ", ".join(f"{name} {1000 * fastest(each, 5):.0f} ms" for name, each in formats.items()),
        "",
    )


def visiting(visits: Path, work: Path) -> Rows:
    analyse = "analyse", visits, "--out", work / "reports", "--route", "RETINODE_ALL"
    apart, linked = command(*analyse), command(*analyse, "--issuer", "HOSPITAL", "--genes-over-visits")
    yield f"`retinode analyse` on {VISITS} visits", f"{linked:.1f} s linked, {apart:.1f} s unlinked", ""
    uncompressed = [work / f"{number}.dcm" for number, _ in enumerate(visits.rglob("*.dcm"))]
    for source, path in zip(visits.rglob("*.dcm"), uncompressed, strict=True):
        image = dcmread(source)
        image.decompress(generate_instance_uid=False, decoding_plugin="imagecodecs")
        image.save_as(path)
    with dcmqrscp(work / "pacs", uncompressed) as pacs:
        config = write_config(work / "node.toml", destinations=[pacs])
        arguments = (
            "--from",
            "2020-01-01",
            "--to",
            "2020-01-31",
            "--route",
            "RETINODE_ALL",
            "--source",
            "pacs",
            "--config",
            config,
        )
        seconds = command("backfill", *arguments, "--out", work / "results.csv")
    yield f"`retinode backfill` of those {VISITS} from dcmqrscp", f"{seconds:.1f} s", ""


def researching(kermany_folder: Path, work: Path) -> Rows:
    os.environ[KEY_VARIABLE] = str(work / "cohort.key")
    rows = kermany.read_rows(kermany_folder)
    file = CohortFile(kermany.write_cohort(work / "kermany.csv", rows, set()))
    seconds = fastest(lambda: file.prepare(Task.GENES, ImagePreparation(), None, work))
    yield f"Preparing a cohort of {len(rows)} real B-scans", f"{seconds:.1f} s", ""
    patients, genes = [], list(GENE_SIGNS)
    for number in range(PATIENTS):
        phantom = Phantom(10**6 + number, genes[number % len(genes)])
        save_study(make_study(phantom, eyes=["R"], modalities=[Modality.FAF]), work / str(number))
        patients.append((str(number), f"PHANTOM-{phantom.seed}", phantom.gene))
    write_csv(work / "cohort.csv", ("path", "patient_id", "label"), patients)
    seconds = command("evaluate", "demo", work / "cohort.csv", "--out", work / "evaluation", "--no-umap")
    yield (
        f"`retinode evaluate --no-umap` on {PATIENTS} patients, with 10,000 resamples",
        f"{seconds:.1f} s",
        "",
    )


def waits(options: Namespace) -> Rows:
    yield "`retinode --help`", f"{command('--help', times=5):.2f} s", "0.3 s"
    with TemporaryDirectory() as scratch:
        work = Path(scratch)
        studies = [
            another_study(options.folder / "studies", number, work / "visits" / str(number), "PHANTOM")
            for number in range(VISITS)
        ]
        yield from reporting(studies[0])
        yield from inspecting(studies[0], work / "headers")
        yield from visiting(work / "visits", work)
        yield from researching(options.kermany, work)
