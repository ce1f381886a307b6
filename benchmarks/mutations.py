"""Seeded mutations of phantom files and of associations: no crash, no hang, no number from bad pixels.

Run `python benchmarks/mutations.py` on Linux with DCMTK. It prints table rows, and fails on any fault.

Every file goes through the listener's header reading and selection, and then through analysis unless that
would read the same pixels as before. Associations go to a real listener on loopback. Each part runs in a
process of its own, with a cap on its memory.
"""

import faulthandler
import random
import resource
import socket
import subprocess
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate, generate_frames
from pynetdicom.dsutils import encode
from sqlalchemy import select as query
from structlog.testing import capture_logs

from retinode.bundle import Bundle
from retinode.errors import RetinodeError, UnusableScanError
from retinode.findings import Findings, Indication
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study
from retinode.imaging.pixels import read_frames
from retinode.imaging.scans import Scan
from retinode.imaging.selection import select
from retinode.inference.analysis import analyse
from retinode.inference.models import Models
from retinode.listener.arrivals import Received, read_arrival
from retinode.peers.commitment import STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
from retinode.peers.dicom import VERIFICATION
from retinode.settings.selection import SelectionSettings
from retinode.store.tables import InstanceRow

sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' sender and listener
from tests.support import wire
from tests.support.instances import instance
from tests.support.listening import started
from tests.support.outside import require_tool

FILES, ASSOCIATIONS = 6_000, 4_000
MEMORY_BYTES = 2 * 2**30
HANG_SECONDS = 60
ROUTE = frozenset(Indication)
DCMTK_SYNTAXES = {
    "explicit": "dcmconv +te",
    "implicit, with undefined lengths": "dcmconv +ti -e",
    "big-endian": "dcmconv +tb",
    "deflated": "dcmconv +td",
    "JPEG Lossless": "dcmcjpeg +e1",
    "JPEG Baseline": "dcmcjpeg +eb",
    "JPEG-LS": "dcmcjpls",
    "RLE": "dcmcrle",
}
EXTREMES = [b"\0\0", b"\xff\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"\1\0\0\0"]
STRUCTURE = [b"\xfe\xff\x00\xe0", b"\xfe\xff\x0d\xe0", b"\xfe\xff\xdd\xe0", b"SQ", b"UN", b"OB", b"FD", b"\\"]
NUMBERS = [0, 1, 2, 3, 7, 12, 16, 255, 4096, 9999, 65535]
TEXTS = ["0", "-1", "1e308", "nan", "inf", "2147483647", "9999", "", "1\\2\\3", "0\\0"]


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    peak_megabytes: float = 0
    slowest_seconds: float = 0


def mutated(content: bytes, chance: random.Random, start: int, end: int) -> bytes:
    """With one to three kinds of damage between two offsets."""
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 3))):
        at, span = chance.randrange(start, end), chance.choice((1, 2, 4, 8, 64, 1024))
        match chance.randrange(12):
            case 0:
                del changed[at:]
            case 1:
                del changed[at : at + span]
            case 2:
                changed[at:at] = changed[at : at + span] * chance.choice((1, 50))
            case 3 | 4:
                changed[at : at + span] = chance.randbytes(span)
            case 5 | 6 | 7:
                word, at = chance.choice(EXTREMES + STRUCTURE), at - at % 2
                changed[at : at + len(word)] = word
            case _:
                changed[at : at + 1] = bytes(byte ^ 1 << chance.randrange(8) for byte in changed[at : at + 1])
    return bytes(changed)


def with_odd_number(content: bytes, chance: random.Random) -> bytes:
    """Well formed, but for the value of one number at any depth."""
    image = dcmread(BytesIO(content))
    holder = image
    while chance.random() < 0.6 and (items := [e.value for e in holder if e.VR == "SQ" and e.value]):
        holder = chance.choice(chance.choice(items))
    for element in chance.sample(list(holder), len(holder)):
        if element.VR in ("US", "UL", "FL", "FD"):
            element.value = chance.choice(NUMBERS + [-1e30, float("nan")] * (element.VR[0] == "F"))
            break
        if element.VR in ("IS", "DS"):
            holder.add_new(element.tag, "LO", "{odd}".ljust(12))
            image.save_as(file := BytesIO())
            odd = file.getvalue().replace(b"{odd}".ljust(12), chance.choice(TEXTS).encode().ljust(12))
            return odd.replace(b"LO\x0c\0", element.VR.encode() + b"\x0c\0")
    image.save_as(file := BytesIO())
    return file.getvalue()


def with_short_frames(content: bytes, chance: random.Random) -> bytes:
    """Well formed, but a part of each frame is missing, so that no decoder could restore it."""
    image, share = dcmread(BytesIO(content)), chance.uniform(0.05, 0.9)
    if image.file_meta.TransferSyntaxUID.is_encapsulated:
        frames = generate_frames(image.PixelData, number_of_frames=image.get("NumberOfFrames", 1))
        ending = chance.choice((b"", b"\xff\xd9"))  # JPEG's end marker
        image.PixelData = encapsulate([frame[: int(len(frame) * share)] + ending for frame in frames])
    else:
        image.PixelData = image.PixelData[: int(len(image.PixelData) * share)]
    image.save_as(file := BytesIO())
    return file.getvalue()


def originals(folder: Path) -> list[bytes]:
    """An FAF image, an IR image and a volume, in each syntax."""
    files = []
    for image in make_study(Phantom(seed=0, gene="ABCA4"), lines=19, columns=128, eyes=["R"]).values():
        image.save_as(folder / "plain", enforce_file_format=True)
        for command in DCMTK_SYNTAXES.values():
            tool, *options = command.split()
            subprocess.run([require_tool(tool), *options, folder / "plain", folder / "packed"], check=True)
            files.append((folder / "packed").read_bytes())
        frames = image.pixel_array.reshape(-1, image.Rows, image.Columns)
        packed = [
            imagecodecs.jpeg2k_encode(frame, 30, codecformat="j2k", reversible=False) for frame in frames
        ]
        image.file_meta.TransferSyntaxUID, image.PixelData = (
            uid.JPEG2000,
            encapsulate(list(map(bytes, packed))),
        )
        image["PixelData"].VR = "OB"
        image.save_as(file := BytesIO(), enforce_file_format=True)
        files.append(file.getvalue())
    return files


def is_decodable(scan: Scan) -> bool:
    """A volume's result may rest on some frames alone."""
    for frame in scan.frames[len(scan.frames) // 2 :] + scan.frames[: len(scan.frames) // 2]:
        with suppress(UnusableScanError):
            return bool(read_frames(scan, [frame]))
    return False


def has_number(findings: Findings) -> bool:
    Findings.model_validate_json(text := findings.model_dump_json())
    assert "NaN" not in text
    return bool(findings.genes or findings.screener or findings.mactel)


def file_cases(folder: Path) -> Iterator[Callable[[random.Random], str]]:
    files, path = originals(folder), folder / "mutant"
    models = Models.load(Bundle.open("demo"), "cpu", "fp32")
    analysed: set[object] = set()

    def case(chance: random.Random) -> str:
        content, kind = chance.choice(files), chance.random()
        pixels = max(content.find(b"\xe0\x7f\x10\0"), content.find(b"\x7f\xe0\0\x10"))
        pixels = pixels if 0 < pixels < 50_000 else 2_000  # a deflated file shows no tag
        is_undecodable = kind < 0.04
        if is_undecodable:
            damaged = with_short_frames(content, chance)
        elif kind < 0.14:
            damaged = with_odd_number(content, chance)
        elif kind < 0.24:  # half of them in a codec's own header
            damaged = mutated(content, chance, pixels, chance.choice((pixels + 300, len(content))))
        else:
            damaged = mutated(content, chance, 128, pixels)
        path.write_bytes(damaged)
        with suppress(RetinodeError):
            read_arrival(Received.from_file(path), "PACS", "RETINODE_ALL", ROUTE, "Retinode")
        selection = select(read_headers([path])[0], SelectionSettings())
        if not selection.scans:
            return "left out by its header"
        [scan] = selection.scans
        header = scan.files[0].header
        geometry = [value for name, value in vars(scan).items() if name.endswith("_mm")]
        layout = [header.get_item(tag).value for tag in header.keys() if tag.group == 0x28]  # noqa: SIM118
        basis = hash((damaged[pixels - len(content) :], repr((scan.eye, len(scan.frames), geometry, layout))))
        if basis in analysed:
            is_decodable(scan)
            return "selected, with pixels and geometry as before"
        analysed.add(basis)
        if not has_number(analyse(selection, ROUTE, models)):
            return "not analysed"
        assert not is_undecodable, "a number from frames that were cut short"
        assert is_decodable(scan), "a number from pixels that cannot be decoded"
        return "analysed"

    yield case


def conversations() -> list[list[bytes]]:
    image = instance(300, SOPInstanceUID="2.25.1", StudyInstanceUID="2.25.2", SeriesInstanceUID="2.25.3")
    result = Dataset()
    result.TransactionUID = "2.25.4"
    report = wire.command(
        0x100, 0, STORAGE_COMMITMENT, AffectedSOPInstanceUID=WELL_KNOWN_INSTANCE, EventTypeID=1
    )
    return [
        [wire.association_request(), *wire.store_pdus(image, size=200), wire.RELEASE],
        [wire.association_request(), *wire.store_pdus(image) * 2, wire.RELEASE],
        [wire.association_request(VERIFICATION), wire.command(0x30, 0x101, VERIFICATION), wire.RELEASE],
        [
            wire.association_request(STORAGE_COMMITMENT),
            *(report, wire.data_pdu(encode(result, False, True) or b"", is_last=True), wire.RELEASE),
        ],
    ]


def association_cases(folder: Path) -> Iterator[Callable[[random.Random], str]]:
    scripts = conversations()
    with started(folder) as listener, capture_logs() as logs:

        def case(chance: random.Random) -> str:
            pdus = list(chance.choice(scripts))
            at = chance.randrange(len(pdus))
            if chance.random() < 0.15:  # whole PDUs missing, repeated or out of turn
                pdus[at : at + chance.randrange(2)] = chance.sample(
                    chance.choice(scripts), chance.randrange(3)
                )
            else:
                pdus[at] = mutated(pdus[at], chance, 0, len(pdus[at]))
            answers = []
            with wire.connect(listener.port) as peer:
                with suppress(OSError):  # it has hung up already
                    peer.sendall(b"".join(pdus))
                    peer.shutdown(socket.SHUT_WR)
                while kind := wire.read_pdu(peer)[0]:
                    answers.append(kind)
            crashes = [entry["event"] for entry in logs if entry["log_level"] == "error"]
            logs.clear()
            assert not crashes, crashes
            assert not list(listener.store.spool.incoming.iterdir()), "a partial file was left"
            endings = {wire.RELEASED: "released", wire.REJECTED: "rejected", wire.ABORTED: "aborted"}
            return endings.get(answers[-1] if answers else 0, "closed")

        yield case
        assert wire.store(listener.port, instance()).Status == 0
        with listener.store.reading() as session:
            for row in session.scalars(query(InstanceRow)):
                assert Received.from_file(listener.store.spool.root / row.path).sha256 == row.sha256


def _run(cases: Callable[[Path], Iterator[Callable[[random.Random], str]]], seeds: range) -> Tally:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    tally = Tally()
    with TemporaryDirectory() as folder:
        for case in cases(Path(folder)):
            for seed in seeds:
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
                began = time.process_time()
                try:
                    tally.outcomes[case(random.Random(seed))] += 1
                except Exception as error:  # noqa: BLE001  # what is being counted
                    where = traceback.extract_tb(error.__traceback__)[-6:]
                    trace = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in where)
                    tally.faults.append(f"seed {seed}: {error!r:.200} at {trace}")
                tally.slowest_seconds = max(tally.slowest_seconds, time.process_time() - began)
            faulthandler.cancel_dump_traceback_later()
    tally.peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return tally


def run(cases: Callable[[Path], Iterator[Callable[[random.Random], str]]], seeds: range) -> Tally:
    """Raises if the process crashes or hangs."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(_run, cases, seeds).result()


def main() -> None:
    faults = []
    print("| Mutations | Outcomes | Faults | Slowest, in CPU time | Peak memory |\n" + "| --- " * 5 + "|")
    for name, cases, count in (
        ("files", file_cases, FILES),
        ("associations", association_cases, ASSOCIATIONS),
    ):
        tally = run(cases, range(count))
        outcomes = "; ".join(f"{number:,} {outcome}" for outcome, number in tally.outcomes.most_common())
        print(
            f"| {count:,} {name} | {outcomes} | {len(tally.faults)} | {tally.slowest_seconds:.1f} s "
            f"| {tally.peak_megabytes:.0f} MB |"
        )
        faults += tally.faults
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
