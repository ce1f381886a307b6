"""C-FIND, C-GET and C-MOVE in the Study Root model (PS3.4 annex C)."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import DataElement, Dataset, uid
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.peers.dicom import LOSSLESS_SYNTAXES, accepts, associate, leave_responses_to_requests, refusal
from retinode.peers.matches import Matches
from retinode.peers.streaming import StreamingProvider
from retinode.settings.pacs import DicomDestination

FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{number}") for number in (1, 2, 3))
SCAN_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.OphthalmicTomographyImageStorage,
)
# What else an eye study may hold, for a PACS that cannot say which series are scans.
NEIGHBOURING_CLASSES = (
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
    uid.OphthalmicThicknessMapStorage,
    uid.MacularGridThicknessAndVolumeReportStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.VLPhotographicImageStorage,
    uid.RawDataStorage,
    uid.SurfaceSegmentationStorage,
    uid.GrayscaleSoftcopyPresentationStateStorage,
    uid.EncapsulatedPDFStorage,
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
    uid.KeyObjectSelectionDocumentStorage,
)
GET_SYNTAXES = (*LOSSLESS_SYNTAXES, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEG2000)
# A scan has a context per syntax, so that the PACS need not transcode it.
GET_CONTEXTS = (
    *((sop_class, (syntax,)) for sop_class in SCAN_CLASSES for syntax in GET_SYNTAXES),
    *((sop_class, GET_SYNTAXES) for sop_class in NEIGHBOURING_CLASSES),
)
RETRIEVAL_PATIENCE = 10  # times timeout_seconds: a PACS may say nothing until a whole series has gone

PENDING = (0xFF00, 0xFF01)
OUT_OF_RESOURCES = 0xA700
UNKNOWN_MOVE_DESTINATION = 0xA801
CANNOT_UNDERSTAND = 0xC000
CANCELLED = 0xFE00


def _identifier(level: str, keys: Mapping[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(map(str.isascii, keys.values())):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    return identifier


def _broke_off(peer: DicomDestination, action: str) -> PassingFaultError:
    return PassingFaultError(f"{peer.name} did not finish answering {action}.")


@dataclass(frozen=True)
class Finder:
    peer: DicomDestination
    association: Association

    def __call__(self, level: str, keys: Mapping[str, str]) -> Matches:
        try:
            *pending, (final, _) = self.association.send_c_find(_identifier(level, keys), FIND)
        except RuntimeError:  # the association has already ended
            raise _broke_off(self.peer, "C-FIND") from None
        found = [match for _, match in pending if match is not None]
        status = final.get("Status")
        if status is None or len(found) < len(pending):
            raise _broke_off(self.peer, "C-FIND")
        # DICOM has no status for a limit on matches, so each PACS borrows one.
        is_cut_short = status == CANCELLED or bool(status and found)
        if status and not is_cut_short:
            _, meaning = QR_FIND_SERVICE_CLASS_STATUS.get(status, ("", ""))
            raise refusal(status, meaning, f"{self.peer.name} answered C-FIND")
        return Matches(found, is_cut_short)


@contextmanager
def finder(peer: DicomDestination) -> Iterator[Finder]:
    with associate(peer, [FIND]) as association:
        yield Finder(peer, association)


def move(peer: DicomDestination, selections: list[dict[str, str]], move_to: str) -> None:
    """Return once the PACS has sent each study or series that is selected to the AE title `move_to`."""
    with associate(peer, [MOVE]) as association:
        for keys in selections:
            for _ in _retrieve(peer, association, keys, move_to):
                pass


def get(peer: DicomDestination, selections: list[dict[str, str]], folder: Path) -> Iterator[Path]:
    """Each instance as a file, once it is whole. Those not handed over are removed."""
    arrived: list[Path] = []
    disk_faults: list[OSError] = []

    def keep(event: evt.Event) -> int:
        if not (transfer := provider.take(event.message_id)):
            return CANNOT_UNDERSTAND
        try:
            transfer.finish()
            arrived.append(transfer.path.rename(transfer.path.with_suffix(".dcm")))
        except OSError as error:
            transfer.discard()
            disk_faults.append(error)
            return OUT_OF_RESOURCES
        return 0

    with associate(peer, [GET], GET_CONTEXTS) as association:
        if not accepts(association, GET):
            raise HoldError(f"{peer.name} does not offer C-GET. Enable it there, or retrieve by C-MOVE.")
        association.dimse = provider = StreamingProvider(association, folder)
        leave_responses_to_requests(provider)
        association.bind(evt.EVT_C_STORE, keep)
        try:
            for keys in selections:
                for _ in _retrieve(peer, association, keys):
                    if disk_faults:
                        raise disk_faults[0]
                    while arrived:
                        yield arrived.pop(0)
        except BaseException:
            association.abort()  # a PACS in the middle of sending would not answer a release
            raise
        finally:
            provider.discard_unfinished()
            for path in arrived:
                path.unlink()


def _retrieve(
    peer: DicomDestination, association: Association, keys: Mapping[str, str], move_to: str | None = None
) -> Iterator[None]:
    """Pauses at each response, the last included, and raises unless every instance was sent."""
    action = "C-MOVE" if move_to else "C-GET"
    identifier = _identifier("SERIES" if "SeriesInstanceUID" in keys else "STUDY", keys)
    association.dimse_timeout = association.network_timeout = RETRIEVAL_PATIENCE * peer.timeout_seconds
    if not association.is_established:
        raise _broke_off(peer, action)
    final = Dataset()
    for response, _ in (
        association.send_c_move(identifier, move_to, MOVE)
        if move_to
        else association.send_c_get(identifier, GET)
    ):
        final = response
        yield
    if fault := _retrieval_fault(peer, action, final, move_to):
        raise fault


def _retrieval_fault(
    peer: DicomDestination, action: str, final: Dataset, move_to: str | None
) -> RetinodeError | None:
    status = final.get("Status")
    completed, failed, coerced = (
        final.get(f"NumberOf{kind}Suboperations") for kind in ("Completed", "Failed", "Warning")
    )
    register = f" Check that it knows {move_to} at the listener's address, and is among allowed_callers."
    if status is None or status in PENDING:
        return _broke_off(peer, action)
    if status == UNKNOWN_MOVE_DESTINATION:
        return HoldError(f"{peer.name} does not know where to send.{register}")
    if failed:
        count = f"{failed} of {failed + (completed or 0) + (coerced or 0)} instances"
        return PassingFaultError(
            f"{peer.name} failed to send {count} by {action}.{register if move_to else ''}"
        )
    if status and not coerced:
        _, meaning = QR_MOVE_SERVICE_CLASS_STATUS.get(status, ("", ""))
        fault = refusal(status, meaning, f"{peer.name} answered {action}")
        return type(fault)(f"{fault}{register}") if move_to else fault
    if completed == 0 and not coerced:
        return HoldError(f"{peer.name} has nothing of the study to send.")
    return None
