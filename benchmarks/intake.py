"""Intake from DCMTK's storescu, beside Orthanc. Both have each image on disk before they acknowledge it.

Run `python benchmarks/intake.py` on a quiet Linux machine with DCMTK and Orthanc. It prints table rows.
Each round sends new instances to both receivers, which take turns to go first. Times are of the whole
storescu command. The pixels are noise: neither receiver decodes them.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from pydicom import Dataset
from pydicom.uid import generate_uid
from sqlalchemy import func, insert, select

from retinode.imaging.phantoms import Phantom, make_study
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, JournalRow, Origin, StudyRow, StudyState, now

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' ways of starting real servers
from tests.support.orthanc import orthanc
from tests.support.running_node import running_node, storescu
from tests.support.wire import open_association

ROUNDS = 5
VOLUME_WIDTHS = (512, 512, 1024, 1024)  # of 97 B-scans each: 25 and 49 MB
SMALL_IMAGES, IMAGES_PER_STUDY = 200, 10
LARGE_BYTES = 500 * 10**6
ARCHIVES = (1_000, 100_000)  # studies
IDLE_ASSOCIATIONS, IDLE_SECONDS = 50, 3

Receiver = tuple[int, str]  # port, AE title


def volumes(template: Dataset) -> Iterator[Dataset]:
    template.StudyInstanceUID = generate_uid()
    for width in VOLUME_WIDTHS:
        template.Columns = width
        template.PixelData = os.urandom(2**16) * (97 * template.Rows * width // 2**16 + 1)
        template.PixelData = template.PixelData[: 97 * template.Rows * width]
        yield template


def small_images(template: Dataset) -> Iterator[Dataset]:
    for number in range(SMALL_IMAGES):
        if number % IMAGES_PER_STUDY == 0:
            template.StudyInstanceUID, template.PatientID = generate_uid(), generate_uid()[-12:]
        yield template


def saved(images: Iterator[Dataset], folder: Path) -> list[Path]:
    folder.mkdir(exist_ok=True)
    paths: list[Path] = []
    for image in images:
        image.SOPInstanceUID = generate_uid()
        paths.append(folder / f"{len(paths)}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
        with paths[-1].open("rb") as file:
            os.fsync(file.fileno())  # or a receiver would wait for it
    return paths


def race(receivers: Sequence[Receiver], files: Callable[[], list[Path]]) -> list[list[float]]:
    """Each receiver's seconds in each round."""
    seconds: dict[Receiver, list[float]] = {receiver: [] for receiver in receivers}
    for number in range(ROUNDS):
        paths = files()
        for port, title in receivers[:: -1 if number % 2 else 1]:
            started = time.perf_counter()
            storescu(port, paths, route=title)
            seconds[port, title].append(time.perf_counter() - started)
    return list(seconds.values())


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    ratios = [one / other for one, other in zip(above, below, strict=True)]
    return f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


@contextmanager
def listener(folder: Path, studies: int) -> Iterator[Any]:
    """A listener's process, whose database already holds this many studies of four images."""
    with Store.open(Settings(data_dir=folder / "data")) as store, store.writing() as session:
        times = {"first_received_at": now(), "last_received_at": now()}
        study = {"state": StudyState.REPORTED, "origin": Origin.LIVE, "date": "20200101", **times}
        image = {"sop_class_uid": "1", "path": "", "size": 0, "caller": "PACS", "origin": Origin.LIVE}
        image |= {"sending": 1, "route": [], "patient": {}, "received_at": now()}
        keys = {key: os.urandom(16).hex() for key in range(1, studies + 1)}
        rows = [{"uid": key, "patient_id": key[:12]} for key in keys.values()]
        session.connection().execute(insert(StudyRow).values(study), rows)
        session.connection().execute(
            insert(JournalRow).values(at=now(), event="received", detail=""),
            [{"study_id": key} for key in keys],
        )
        connection, columns = session.connection(), ", ".join(image)
        connection.execute(insert(InstanceRow).values(study_id=1, sop_instance_uid="1", sha256="1", **image))
        connection.exec_driver_sql(  # far quicker than a row at a time
            f"INSERT INTO instances (study_id, sop_instance_uid, sha256, {columns}) "
            "SELECT studies.id, hex(randomblob(24)), hex(randomblob(32)), first.* "
            f"FROM studies, (SELECT {columns} FROM instances) AS first, (VALUES (1), (2), (3), (4))"
        )
    with running_node(folder, role="listener") as node:
        yield node


def require_recorded(node: Any, images: int) -> None:
    with Store.open(Settings(data_dir=node.data_dir)) as store, store.reading() as session:
        assert session.scalar(select(func.count()).where(InstanceRow.size > 0)) == images


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def idle_share(pid: int) -> float:
    """Of one core, from the scheduler's count of each thread's nanoseconds."""

    def used() -> float:
        return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))

    before = used()
    time.sleep(IDLE_SECONDS)
    return (used() - before) / 1e9 / IDLE_SECONDS


def main() -> None:
    os.environ["TCP_NODELAY"] = "1"  # or DCMTK, within Orthanc too, may wait 40 ms an image
    phantom = make_study(Phantom(seed=0), lines=97, eyes="R", modalities=["ir", "oct"])
    with TemporaryDirectory() as scratch, ExitStack() as servers:
        folder = Path(scratch)
        node, full = (servers.enter_context(listener(folder / str(size), size)) for size in ARCHIVES)
        pacs = servers.enter_context(
            orthanc(folder / "orthanc", SyncStorageArea=True, MaximumPduLength=2**17)
        )
        ours, theirs, ours_full = (
            (node.port, "RETINODE"),
            (pacs.destination.port, "PACS"),
            (full.port, "RETINODE"),
        )
        os.sync()
        print("| Measure | Result | Target |\n| --- | --- | --- |")

        own, other = race([ours, theirs], lambda: saved(volumes(phantom["oct_R"]), folder / "volumes"))
        print(
            f"| Intake of 4 volumes of 25 to 49 MB | {ratio(other, own)} Orthanc's speed: "
            f"{median(own):.2f} s and {median(other):.2f} s | at least 2× |"
        )
        own, other, own_full = race(
            [ours, theirs, ours_full], lambda: saved(small_images(phantom["ir_R"]), folder / "small")
        )
        print(
            f"| Intake of {SMALL_IMAGES} images of 0.6 MB | {ratio(own, other)} Orthanc's time: "
            f"{median(own):.2f} s and {median(other):.2f} s | at most 1.5× |\n"
            f"| The same with {ARCHIVES[1]:,} studies stored | {ratio(own_full, own)} the time with "
            f"{ARCHIVES[0]:,} | at most 2× |"
        )
        sent = ROUNDS * (SMALL_IMAGES + len(VOLUME_WIDTHS))
        assert pacs.get("/statistics").json()["CountInstances"] == sent

        phantom["oct_R"].PixelData = bytes(LARGE_BYTES)
        node.send(saved(iter([phantom["oct_R"]]), folder / "large"))
        require_recorded(node, sent + 1)
        require_recorded(full, ROUNDS * SMALL_IMAGES)
        pid = node.process.pid
        print(
            f"| Listener's peak memory, with a 500 MB object | {peak_megabytes(pid):.0f} MB | under 200 MB |"
        )
        print(f"| Idle listener | {idle_share(pid):.2%} of a core | under 3% |")
        for _ in range(IDLE_ASSOCIATIONS):
            servers.enter_context(open_association(node.port))
        print(
            f"| The same with {IDLE_ASSOCIATIONS} associations open | {idle_share(pid):.2%} of a core "
            "| under 3% |"
        )


if __name__ == "__main__":
    main()
