"""Small DICOM instances, and a way to put them in a store without a network."""

import hashlib
from copy import deepcopy

from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, generate_uid

from retinode.identity import Patient, Study
from retinode.store.intake import Arrival, record_arrival


def instance(size=100, syntax=ExplicitVRLittleEndian, **attributes):
    """Of a new study, with `size` bytes that are no image."""
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.SOPInstanceUID, dataset.StudyInstanceUID = generate_uid(), generate_uid()
    dataset.PatientID, dataset.PatientName = "P0001", "Sample^Patient"
    dataset.SeriesInstanceUID = generate_uid()
    dataset.EncapsulatedDocument = bytes(range(250)) * (size // 250) + bytes(size % 250)
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def changed(image, **attributes):
    image = deepcopy(image)
    image.update(attributes)
    return image


def arrive(store, settings, *datasets, called="RETINODE_ALL", caller="PACS"):
    for dataset in datasets:
        path = store.spool.incoming / generate_uid()
        dataset.save_as(path, enforce_file_format=True)
        arrival = Arrival(
            path=path,
            sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
            sop_class_uid=dataset.SOPClassUID,
            sop_instance_uid=dataset.SOPInstanceUID,
            study=Study.from_header(dataset),
            patient=Patient.from_header(dataset, ""),
            caller=caller,
            called=called,
            route=settings.routes[called],
        )
        record_arrival(store, arrival, settings)
