"""What a single header must say for its image to be used."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydicom import Dataset, uid

from retinode.findings import Modality
from retinode.imaging.headers import (
    NotSelectedError,
    frame_count,
    functional_groups,
    nested,
    numbers,
    quoted,
    text,
    values,
    whole_number,
)
from retinode.settings.selection import SelectionSettings, spaced_words

EN_FACE_CLASSES = (uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage)
TOMOGRAPHY_CLASS = uid.OphthalmicTomographyImageStorage
_OCTA_CLASSES = (
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
)

# A word of these overrules a FAF or IR word beside it, unless a site has configured it as one.
_OTHER_EN_FACE = {
    "Blue reflectance": ("BR", "Blue Reflectance"),
    "Angiography": ("FA", "ICGA", "Angiography"),
    "OCT angiography": ("OCTA",),
    "Near-infrared autofluorescence": ("IRAF", "NIRAF", "IR AF", "NIR AF"),
    "Green autofluorescence": ("GAF",),
    "Quantitative autofluorescence": ("QAF",),
    "Red-free": ("RF",),
    "MultiColor": ("MColor", "MultiColor"),
}
_OCTA_WORDS = ("OCTA", "OCT A", "Angio", "Angiography")
_DISC_WORDS = ("ONH", "RNFL", "Disc", "Optic Nerve", "Papilla")
_MACULAR_REGIONS = {  # each in SNOMED RT and SNOMED CT
    "eye": ("T-AA000", "81745001"),
    "retina": ("T-AA610", "5665001"),
    "macula": ("T-AA620", "82859000"),
    "fovea": ("T-AA621", "67046006"),
    "choroid": ("T-AA310", "68703001"),
}


@dataclass(frozen=True)
class _EnFace:
    modality: Modality
    name: str
    setting: str
    degrees: int
    width_mm: tuple[float, float]  # of that field, from short eyes to long ones
    wrong_light: tuple[str, ...]  # in ImageType


_EN_FACE = (
    _EnFace(Modality.FAF, "FAF", "faf_words", 55, (14.0, 21.0), ("RED",)),
    _EnFace(Modality.IR, "IR", "ir_words", 30, (7.5, 11.5), ("BLUE", "GREEN")),
)
_DEGREES_TOLERANCE = 2


def require_spectralis_scan(header: Dataset) -> None:
    maker, model = text(header, "Manufacturer"), text(header, "ManufacturerModelName")
    sop_class = uid.UID(text(header, "SOPClassUID"))
    is_scan = sop_class in (*EN_FACE_CLASSES, TOMOGRAPHY_CLASS, *_OCTA_CLASSES)
    if not is_scan and _word_in(f"{maker} {model}", ["Retinode"]):
        raise NotSelectedError("One of Retinode's own reports.")
    if not is_scan:
        what = "an ophthalmic scan" if "Rows" in header else "an image"
        raise NotSelectedError(f"Not {what}: SOPClassUID is {quoted(sop_class.name)}.")
    if "heidelberg" not in maker.casefold() or "spectralis" not in model.casefold():
        raise NotSelectedError(
            f"Not a Spectralis: Manufacturer is {quoted(maker)} and ManufacturerModelName is {quoted(model)}."
        )


def modality_of(header: Dataset, settings: SelectionSettings) -> Modality:
    """The model input that a Spectralis scan could be. A raster's geometry is judged apart."""
    sop_class, description = uid.UID(text(header, "SOPClassUID")), text(header, "SeriesDescription")
    if sop_class in _OCTA_CLASSES:
        raise NotSelectedError(f"OCT angiography: SOPClassUID is {sop_class.name}.")
    if sop_class == TOMOGRAPHY_CLASS and _word_in(description, _OCTA_WORDS):
        raise NotSelectedError(f"OCT angiography: SeriesDescription is {quoted(description)}.")
    modality = Modality.OCT if sop_class == TOMOGRAPHY_CLASS else _en_face_modality(header, settings)
    _require_macula(header)
    _require_grey_pixels(header)
    return modality


def _word_in(found: str, words: Iterable[str]) -> bool:
    return any(spaced_words(word) in spaced_words(found) for word in words)


def _en_face_modality(header: Dataset, settings: SelectionSettings) -> Modality:
    kind = _named_kind(text(header, "SeriesDescription"), settings)
    if light := sorted(set(kind.wrong_light) & set(values(header, "ImageType"))):
        raise NotSelectedError(
            f"Not {kind.name}, though SeriesDescription says so: ImageType has {light[0]}."
        )
    _require_field(header, kind)
    if (count := frame_count(header)) != 1:
        raise NotSelectedError(f"Not a single {kind.name} image: NumberOfFrames is {count}.")
    return kind.modality


def _named_kind(description: str, settings: SelectionSettings) -> _EnFace:
    found = f"SeriesDescription is {quoted(description)}"
    configured = set(map(spaced_words, settings.faf_words + settings.ir_words))
    for name, words in _OTHER_EN_FACE.items():
        if _word_in(description, (word for word in words if spaced_words(word) not in configured)):
            raise NotSelectedError(f"{name}, not FAF or IR: {found}.")
    named = [kind for kind in _EN_FACE if _word_in(description, getattr(settings, kind.setting))]
    if len(named) == 1:
        return named[0]
    faf, ir = (
        f"selection.{kind.setting} ({', '.join(getattr(settings, kind.setting))})" for kind in _EN_FACE
    )
    if named:
        raise NotSelectedError(f"Either FAF or IR: {found}, with words of both {faf} and {ir}.")
    raise NotSelectedError(f"Not FAF or IR: {found}, with no word of {faf} or {ir}.")


def _require_field(header: Dataset, kind: _EnFace) -> None:
    wanted = f"{kind.degrees}° {kind.name}"
    degrees, spacing = numbers(header, "HorizontalFieldOfView"), numbers(header, "PixelSpacing")
    if any(degrees):
        if not abs(degrees[0] - kind.degrees) <= _DEGREES_TOLERANCE:
            raise NotSelectedError(f"Not {wanted}: HorizontalFieldOfView is {degrees[0]:g}°.")
    elif any(spacing):
        width, (least, most) = spacing[-1] * whole_number(header, "Columns"), kind.width_mm
        if not least <= width <= most:
            raise NotSelectedError(
                f"Not {wanted}: HorizontalFieldOfView is empty, and PixelSpacing makes the image "
                f"{width:.1f} mm wide, not {least:g} to {most:g} mm."
            )
    else:
        raise NotSelectedError("Unknown field of view: HorizontalFieldOfView and PixelSpacing are empty.")


def _require_macula(header: Dataset) -> None:
    labels = [(keyword, text(header, keyword)) for keyword in ("SeriesDescription", "ProtocolName")]
    position = "RelativeImagePositionCodeSequence"
    labels += [(position, text(code, "CodeMeaning")) for code in nested(header, position)]
    for keyword, label in labels:
        if _word_in(label, _DISC_WORDS):
            raise NotSelectedError(f"Optic disc, not macula: {keyword} is {quoted(label)}.")
    for holder in (header, *functional_groups(header, "FrameAnatomySequence")):
        for keyword in ("AnatomicRegionSequence", "PrimaryAnatomicStructureSequence"):
            for code in nested(holder, keyword):
                value = text(code, "CodeValue")
                if value and not any(value in codes for codes in _MACULAR_REGIONS.values()):
                    region = quoted(text(code, "CodeMeaning") or value)
                    raise NotSelectedError(f"Not the macula: {keyword} is {region}.")


def _require_grey_pixels(header: Dataset) -> None:
    for keyword in ("Rows", "Columns"):
        if whole_number(header, keyword) < 1:
            raise NotSelectedError(f"Malformed header: it gives no {keyword}.")
    if (colours := text(header, "PhotometricInterpretation")) not in ("MONOCHROME1", "MONOCHROME2"):
        raise NotSelectedError(f"Not a grey image: PhotometricInterpretation is {quoted(colours)}.")
