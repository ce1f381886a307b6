"""What the models found in one study. Every report is made from this value."""

import datetime
import math
from enum import StrEnum
from typing import Annotated, Final, Literal

from pydantic import Field

from retinode.values import Value

SHORTLIST_LENGTH = 5
EYE_SIZE_TOLERANCE = 0.1  # a raster is set in degrees, so its millimetres move with focus and eye length

Eye = Literal["R", "L"]
EYES: Final[tuple[Eye, ...]] = ("R", "L")
Probability = Annotated[float, Field(ge=0, le=1)]


class Modality(StrEnum):
    FAF = "faf"
    IR = "ir"
    OCT = "oct"


class Task(StrEnum):
    GENES = "genes"
    SCREENER = "screener"
    MACTEL = "mactel"
    QUALITY = "quality"  # a gate before the others, with no result of its own


class Indication(StrEnum):
    """What a route asks for. A route is a set of these."""

    SCREEN = "screen"  # no diagnosis assumed: screen for IRD, and shortlist genes if it is suggested
    IRD = "ird"  # IRD is known: shortlist genes regardless
    MACTEL = "mactel"  # MacTel type 2 is known: grade it


class ImageReference(Value):
    """A DICOM instance, and the 1-based frames of it that are meant (none for a single-frame image)."""

    study_instance_uid: str
    series_instance_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frames: tuple[int, ...] = ()


class UsedScan(Value):
    """A scan that a model read. A volume stored as one instance per frame has several images."""

    modality: Modality
    eye: Eye
    images: tuple[ImageReference, ...]
    fovea_offset_mm: float | None = None  # superior to the raster's middle, where it was centred on its pit


class LeftOut(Value):
    """An instance that no model read, or that one task could not read."""

    image: ImageReference
    description: str  # its SeriesDescription, which is users' text
    eye: Eye | None
    reason: str


class ConformalSet(Value):
    """The genes that hold the true one in `coverage` of patients whose gene is listed, on average."""

    genes: tuple[str, ...]
    coverage: Probability
    calibration_patients: int
    calibration_visits: int | None = 1  # the most of a calibration patient that were read; null for all
    visits_match: bool = True  # this patient's were read likewise, so the coverage can be claimed


class SimilarCase(Value):
    """A reference image of the bundle. Nothing else of its patient is known."""

    modality: Modality
    gene: str
    similarity: float  # the cosine between its embedding and that of the nearest of this visit's images


class AttentionMap(Value):
    """One network's self-attention over a whole FAF image."""

    eye: Eye
    image: ImageReference
    weights: tuple[tuple[float, ...], ...]  # rows from the top, as shares of the greatest


class GeneFindings(Value):
    probabilities: dict[str, Probability]  # every class, most likely first
    raw_probabilities: dict[str, Probability]  # the paper's plain mean, before any calibration
    calibrated: bool
    conformal_set: ConformalSet | None
    scans: tuple[UsedScan, ...]
    visits: int = 1  # whose images were averaged, this one included
    similar_cases: tuple[SimilarCase, ...] = ()  # per modality, most similar first
    attention: tuple[AttentionMap, ...] = ()

    @property
    def shortlist(self) -> list[str]:
        return sorted(self.probabilities, key=self.probabilities.__getitem__, reverse=True)[:SHORTLIST_LENGTH]


class ScreenerFindings(Value):
    probability: Probability
    threshold: Probability
    scans: tuple[UsedScan, ...]

    @property
    def suggests_ird(self) -> bool:
        return self.probability >= self.threshold


class ScanProtocol(Value):
    lines: int
    columns: int
    width_mm: float
    height_mm: float

    def matches(self, other: "ScanProtocol") -> bool:
        return (
            (self.lines, self.columns) == (other.lines, other.columns)
            and math.isclose(self.width_mm, other.width_mm, rel_tol=EYE_SIZE_TOLERANCE)
            and math.isclose(self.height_mm, other.height_mm, rel_tol=EYE_SIZE_TOLERANCE)
        )


class EarlierSeverity(Value):
    date: datetime.date
    severity: float = Field(ge=0, le=100)
    protocol: ScanProtocol
    scan: UsedScan


class Change(Value):
    since: datetime.date
    points: float  # higher is worse
    is_real: bool | None  # beyond the repeatability bound; null where none was measured


class Trend(Value):
    """An eye's earlier severities, all by today's model and centred by one rule."""

    date: datetime.date  # of this visit, as is
    protocol: ScanProtocol
    earlier: tuple[EarlierSeverity, ...] = Field(min_length=1)  # oldest first
    since_first: Change
    since_last: Change
    yearly_rate: float | None  # the least-squares slope over all visits, from two years of follow-up on
    bound: float | None

    @property
    def with_other_protocol(self) -> list[EarlierSeverity]:
        return [visit for visit in self.earlier if not visit.protocol.matches(self.protocol)]


class MacTelEye(Value):
    grade: int = Field(ge=0, le=6)
    grade_probabilities: tuple[Probability, ...]
    severity: float = Field(ge=0, le=100)
    scan: UsedScan
    trend: Trend | None = None

    @property
    def scans(self) -> list[UsedScan]:
        """This visit's, then those behind the trend."""
        return [self.scan, *(visit.scan for visit in (self.trend.earlier if self.trend else ()))]


class MacTelFindings(Value):
    R: MacTelEye | None = None
    L: MacTelEye | None = None

    @property
    def by_eye(self) -> dict[Eye, MacTelEye]:
        return {eye: result for eye in EYES if (result := getattr(self, eye))}


class EarlierVisit(Value):
    """One that the genes or a trend used. A visit may be split into several studies."""

    date: datetime.date
    study_instance_uids: tuple[str, ...]


class Cause(StrEnum):
    """Why a task gave no result."""

    NOT_ON_ROUTE = "not_on_route"
    NO_MODEL = "no_model"
    NO_USABLE_SCAN = "no_usable_scan"
    NOT_SCREENED = "not_screened"  # genes wait for a screener that could not run
    IRD_NOT_SUGGESTED = "ird_not_suggested"


class NotAssessed(Value):
    task: Task
    cause: Cause
    eye: Eye | None = None


class Alert(StrEnum):
    """What a report says first. It then waits for review everywhere."""

    SCREENER_CONTRADICTS_ROUTE = "screener_contradicts_route"
    UNFAMILIAR_SCAN = "unfamiliar_scan"


class Figure(Value):
    """A measured share, such as a top-five accuracy, and the held-out patients behind it."""

    name: str
    value: Probability
    interval: tuple[Probability, Probability] | None = None
    patients: int


class TaskIdentity(Value):
    hash: str
    data: str  # the data that it was trained and measured on, in a few words
    performance: tuple[Figure, ...] = ()


class ModelIdentity(Value):
    software_version: str
    bundle_hash: str
    tasks: dict[Task, TaskIdentity]
    engine: str
    precision: str


class Findings(Value):
    """A task that was not assessed is null, and `not_assessed` says why."""

    format_version: Literal[1] = 1
    demonstration: bool
    route: tuple[Indication, ...]
    alerts: tuple[Alert, ...] = ()
    genes: GeneFindings | None = None
    screener: ScreenerFindings | None = None
    mactel: MacTelFindings | None = None
    not_assessed: tuple[NotAssessed, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    earlier_visits: tuple[EarlierVisit, ...] = ()  # oldest first
    history_is_incomplete: bool = False  # PACS could not be asked in time
    input_hash: str | None = None  # of the prepared pixels that the models read
    model: ModelIdentity

    @property
    def analysed(self) -> bool:
        return any((self.genes, self.screener, self.mactel))

    @property
    def trends(self) -> dict[Eye, Trend]:
        graded = self.mactel.by_eye if self.mactel else {}
        return {eye: result.trend for eye, result in graded.items() if result.trend}

    @property
    def scans(self) -> list[UsedScan]:
        """What the tasks read at any visit, once each. Two tasks may read other frames of one volume."""
        graded = self.mactel.by_eye.values() if self.mactel else ()
        return list(
            dict.fromkeys(
                [
                    *(self.genes.scans if self.genes else ()),
                    *(self.screener.scans if self.screener else ()),
                    *(scan for result in graded for scan in result.scans),
                ]
            )
        )
