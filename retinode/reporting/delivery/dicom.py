"""C-STORE of a revision's Encapsulated PDF and Structured Report."""

from io import BytesIO

from pydicom import dcmread

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.dicom import associate, store
from retinode.reporting.report import Format, Outgoing
from retinode.settings.pacs import DicomDestination

# The PDF goes first: it is what viewers show, and a PACS may abort on an SR.
OBJECTS = {"pdf": Format.ENCAPSULATED_PDF, "sr": Format.SR}


def send(destination: DicomDestination, outgoing: Outgoing) -> None:
    instances = {
        name: dcmread(BytesIO(outgoing.files[file]))
        for name, file in OBJECTS.items()
        if name in destination.objects
    }
    faults: dict[str, HoldError | PassingFaultError] = {}
    with associate(destination, [instance.SOPClassUID for instance in instances.values()]) as association:
        for name, instance in instances.items():
            try:
                store(association, instance)
            except (HoldError, PassingFaultError) as fault:
                faults[name] = fault
    if not faults:
        return
    stored = next((name for name in instances if name not in faults), None)
    outcome = f"stored only the {stored.upper()}" if stored else "stored nothing"
    message = " ".join([f"{destination.name} {outcome}.", *map(str, faults.values())])
    if any(isinstance(fault, PassingFaultError) for fault in faults.values()):
        raise PassingFaultError(message)
    raise HoldError(f'{message} If it never will, set objects = ["{stored}"].' if stored else message)
