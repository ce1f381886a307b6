"""The DICOM objects that a PACS is sent for a revision, by C-STORE or STOW-RS alike."""

from collections.abc import Callable, Mapping
from io import BytesIO

from pydicom import Dataset, dcmread, uid

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.http import UnreachableError
from retinode.reporting.rejection_note import rejection_note
from retinode.reporting.report import Format, Outgoing
from retinode.reporting.sr_classes import SR_CLASSES, in_class
from retinode.settings.pacs import PacsDestination


def report_classes(destination: PacsDestination) -> list[uid.UID]:
    classes = {"pdf": uid.EncapsulatedPDFStorage, "sr": SR_CLASSES[destination.sr_class]}
    return [sop_class for name, sop_class in classes.items() if name in destination.objects]


def report_files(destination: PacsDestination, outgoing: Outgoing) -> dict[str, bytes]:
    """The PDF goes first: it is what viewers show, and a PACS may abort on an SR."""
    files = {}
    if "pdf" in destination.objects:
        files["pdf"] = outgoing.files[Format.ENCAPSULATED_PDF]
    if "sr" in destination.objects:
        files["sr"] = in_class(outgoing.files[Format.SR], SR_CLASSES[destination.sr_class])
    return files


def retraction_files(destination: PacsDestination, outgoing: Outgoing) -> dict[str, bytes]:
    rejected = [decoded(file) for file in report_files(destination, outgoing).values()]
    return {"note": rejection_note(outgoing.report, rejected)} if rejected else {}


def decoded(file: bytes) -> Dataset:
    return dcmread(BytesIO(file))


def store_each(name: str, files: Mapping[str, bytes], store: Callable[[bytes], None]) -> None:
    """One object's fault does not stop the next."""
    faults: dict[str, HoldError | PassingFaultError] = {}
    for kind, file in files.items():
        try:
            store(file)
        except (HoldError, PassingFaultError) as fault:
            faults[kind] = fault
    if not faults:
        return
    stored = next((kind for kind in files if kind not in faults), None)
    outcome = f"stored only the {stored.upper()}" if stored else "confirmed nothing as stored"
    message = " ".join([f"{name} {outcome}.", *dict.fromkeys(map(str, faults.values()))])
    if not stored and all(isinstance(fault, UnreachableError) for fault in faults.values()):
        raise UnreachableError(message)
    if waits := [
        fault.retry_after_seconds for fault in faults.values() if isinstance(fault, PassingFaultError)
    ]:
        raise PassingFaultError(message, max(waits))
    or_class = ", or try another sr_class" if stored == "pdf" else ""
    raise HoldError(
        f'{message} If it never will, set objects = ["{stored}"]{or_class}.' if stored else message
    )
