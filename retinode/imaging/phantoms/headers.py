"""Headers laid out as HEYEX writes them for a Spectralis, without its private tags."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydicom import Dataset, FileMetaDataset, uid

from retinode.findings import Eye
from retinode.imaging.phantoms.bscans import AXIAL_MM, RASTER_MM
from retinode.imaging.phantoms.en_face import FAF_WIDTH_MM, IR_WIDTH_MM, NATIVE_SIZE
from retinode.imaging.scans import Grey

_OP_CLASS = uid.OphthalmicPhotography8BitImageStorage
_PHOTOGRAPHS = {
    "faf": ("Single BAF 55° ART", "BLUE", 55.0, FAF_WIDTH_MM),
    "ir": ("Volume IR", "RED", 30.0, IR_WIDTH_MM),
}
_SERIES = ("faf", "ir", "oct")


@dataclass(frozen=True)
class Visit:
    patient_id: str
    date: datetime.date
    content: str  # everything else that the study depends on

    def uid(self, role: str) -> str:
        """A hash, so that it repeats for the same study and tells nothing of what was planted."""
        return uid.generate_uid(entropy_srcs=[repr((self.patient_id, str(self.date), self.content, role))])


def _item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _code(value: str, meaning: str, scheme: str = "SRT") -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _instance(visit: Visit, eye: Eye, series: str, sop_class: str, pixels: Grey) -> Dataset:
    day = visit.date.isoformat().replace("-", "")
    acquisition = "faf" if series == "faf" else "raster"  # a raster and its localizer are taken together
    time = f"09{(10 if eye == 'R' else 20) + (5 if series == 'faf' else 0)}00.000000"
    instance = _item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=sop_class,
        SOPInstanceUID=visit.uid(f"instance {series} {eye}"),
        PatientName="Phantom^Synthetic",
        PatientID=visit.patient_id,
        PatientBirthDate="19700101",
        PatientSex="O",
        QualityControlSubject="YES",
        StudyInstanceUID=visit.uid("study"),
        StudyDate=day,
        StudyTime="090000",
        StudyID="no id",
        StudyDescription="Phantom: HRA + OCT",
        AccessionNumber="",
        ReferringPhysicianName="",
        SeriesInstanceUID=visit.uid(f"series {series} {eye}"),
        SeriesNumber=_SERIES.index(series) + (1 if eye == "R" else 1 + len(_SERIES)),
        SeriesDate=day,
        SeriesTime=time,
        InstanceNumber=1,
        ContentDate=day,
        ContentTime=time,
        AcquisitionDateTime=day + time,
        Manufacturer="Heidelberg Engineering",
        ManufacturerModelName="Spectralis",
        DeviceSerialNumber="0000",
        SoftwareVersions="Retinode phantom",
        FrameOfReferenceUID=visit.uid(f"frame of reference {acquisition} {eye}"),
        PositionReferenceIndicator="",
        SynchronizationFrameOfReferenceUID=visit.uid("clock"),
        SynchronizationTrigger="NO TRIGGER",
        AcquisitionTimeSynchronized="N",
        ImageLaterality=eye,
        AnatomicRegionSequence=_code("T-AA610", "Retina"),
        EmmetropicMagnification=None,
        IntraOcularPressure=None,
        PupilDilated="",
        RefractiveStateSequence=[],
        LightPathFilterTypeStackCodeSequence=[],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        BurnedInAnnotation="NO",
        LossyImageCompression="00",
        PresentationLUTShape="IDENTITY",
    )
    instance.add_new("PixelData", "OB", pixels.tobytes())
    instance.file_meta = FileMetaDataset()
    instance.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    instance.file_meta.MediaStorageSOPClassUID = instance.SOPClassUID
    instance.file_meta.MediaStorageSOPInstanceUID = instance.SOPInstanceUID
    return instance


def photograph(visit: Visit, eye: Eye, series: Literal["faf", "ir"], pixels: Grey) -> Dataset:
    description, colour, degrees, width_mm = _PHOTOGRAPHS[series]
    instance = _instance(visit, eye, series, _OP_CLASS, pixels)
    instance.update(
        _item(
            Modality="OP",
            SeriesDescription=description,
            ImageType=["ORIGINAL", "PRIMARY", "", colour],
            HorizontalFieldOfView=degrees,
            PixelSpacing=[round(width_mm / NATIVE_SIZE, 6)] * 2,
            PatientOrientation=["L", "F"],
            NumberOfFrames=1,
            FrameIncrementPointer="FrameTime",
            FrameTime=0,
            DetectorType="",
            PatientEyeMovementCommanded="YES",
            PatientEyeMovementCommandCodeSequence=_code("R-1022D", "Primary gaze"),
            AcquisitionDeviceTypeCodeSequence=_code("A-00E8A", "Scanning Laser Ophthalmoscope"),
            IlluminationTypeCodeSequence=[],
            ImagePathFilterTypeStackCodeSequence=[],
            LensesCodeSequence=[],
        )
    )
    return instance


def _localizer_link(visit: Visit, eye: Eye, **attributes: object) -> list[Dataset]:
    return [
        _item(
            ReferencedSOPClassUID=_OP_CLASS,
            ReferencedSOPInstanceUID=visit.uid(f"instance ir {eye}"),
            PurposeOfReferenceCodeSequence=_code("121311", "Localizer", "DCM"),
            **attributes,
        )
    ]


def _frame(visit: Visit, eye: Eye, number: int, offset_mm: float, acquired: str) -> Dataset:
    row, left, right = (
        NATIVE_SIZE * (0.5 + mm / IR_WIDTH_MM) - 0.5 for mm in (-offset_mm, -RASTER_MM / 2, RASTER_MM / 2)
    )
    position = [round((IR_WIDTH_MM - RASTER_MM) / 2, 6), 0, round(IR_WIDTH_MM / 2 + offset_mm, 6)]
    content = _item(
        StackID="1",
        InStackPositionNumber=number,
        DimensionIndexValues=[1, number],
        FrameAcquisitionDateTime=acquired,
        FrameReferenceDateTime=acquired,
        FrameAcquisitionDuration=100.0,
    )
    return _item(
        FrameContentSequence=[content],
        PlanePositionSequence=[_item(ImagePositionPatient=position)],
        OphthalmicFrameLocationSequence=_localizer_link(
            visit, eye, ReferenceCoordinates=[row, left, row, right], OphthalmicImageOrientation="LINEAR"
        ),
    )


def volume(visit: Visit, eye: Eye, frames: Grey, offsets_mm: Sequence[float]) -> Dataset:
    instance = _instance(visit, eye, "oct", uid.OphthalmicTomographyImageStorage, frames)
    measures = _item(
        PixelSpacing=[AXIAL_MM, round(RASTER_MM / instance.Columns, 6)],
        SliceThickness=round(offsets_mm[1] - offsets_mm[0], 6),
    )
    shared = _item(
        ReferencedImageSequence=_localizer_link(visit, eye),
        FrameAnatomySequence=[_item(FrameLaterality=eye, AnatomicRegionSequence=_code("T-AA610", "Retina"))],
        PlaneOrientationSequence=[_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[measures],
    )
    dimensions = visit.uid("dimensions")
    instance.update(
        _item(
            Modality="OPT",
            SeriesDescription="Volume IR",
            ImageType=["ORIGINAL", "PRIMARY"],
            NumberOfFrames=len(frames),
            HorizontalFieldOfView=None,
            AxialLengthOfTheEye=None,
            AcquisitionNumber=1,
            AcquisitionDuration=0.1 * len(frames),
            AcquisitionContextSequence=[],
            AcquisitionDeviceTypeCodeSequence=_code("A-00FBE", "Optical Coherence Tomography Scanner"),
            DetectorType="INT",
            IlluminationWaveLength=870.0,
            IlluminationPower=1200.0,
            IlluminationBandwidth=50.0,
            DepthSpatialResolution=7.0,
            MaximumDepthDistortion=0.0,
            AlongScanSpatialResolution=14.0,
            MaximumAlongScanDistortion=0.0,
            AcrossScanSpatialResolution=14.0,
            MaximumAcrossScanDistortion=0.0,
            # The OPT image module requires these three even without a concatenation.
            ConcatenationFrameOffsetNumber=0,
            InConcatenationNumber=1,
            InConcatenationTotalNumber=1,
            DimensionOrganizationSequence=[_item(DimensionOrganizationUID=dimensions)],
            DimensionIndexSequence=[
                _item(
                    DimensionOrganizationUID=dimensions,
                    DimensionIndexPointer=keyword,
                    FunctionalGroupPointer="FrameContentSequence",
                )
                for keyword in ("StackID", "InStackPositionNumber")
            ],
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=[
                _frame(visit, eye, number, offset, instance.AcquisitionDateTime)
                for number, offset in enumerate(offsets_mm, start=1)
            ],
        )
    )
    return instance
