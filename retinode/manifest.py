"""What a bundle says about its models.

Graphs take float32 grey levels from 0 to 255 and do their own scaling:

    image classifier   pixels [N, H, W]       -> probabilities [N, members, classes], embedding [N, D]
                                                 and, from a network that has it, attention [N, h, w]
    MacTel views       pixels [N, H, W]       -> features [N, F]
    MacTel head        features [1, views, F] -> probabilities [1, grades], embedding [1, D]
    MacTel scale       embedding [N, D]       -> severity [N]
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from retinode.findings import Figure, Modality, Probability, Task
from retinode.values import Value

FORMAT_VERSION = 1
SCREENER_CLASSES = ("other", "IRD")
QUALITY_CLASSES = ("ungradable", "gradable")  # the paper rejects partly gradable scans too
CHEW_GRADES = ("0", "1", "2", "3", "4", "5", "6")

# Where a volume's B-scans are taken from: its middle, as in the papers, or its foveal pit if that is clear.
Centring = Literal["raster", "fovea"]
Precision = Literal["fp32", "bf16"]


class StoredFile(Value):
    name: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9.-]*$")]
    sha256: str


class ImagePreparation(Value):
    """The whole image, resized to a square."""

    size: int = 256
    resample: Literal["nearest", "bilinear"] = "nearest"
    centring: Centring = "raster"


class ViewPreparation(Value):
    """A volume's central B-scans, each cropped around the retina."""

    views: int = 20
    size: int = 384
    width_mm: float | None = None  # resample so that the crop is this wide; the paper crops pixels instead
    centring: Centring = "raster"


class Familiarity(Value):
    """Reference embeddings (an .npz of `embeddings` and `labels`), and how far from them a scan may lie."""

    references: StoredFile
    max_distance: float


class Ensemble(Value):
    """A modality's networks. One graph holds several members where they share a backbone."""

    graphs: tuple[StoredFile, ...] = Field(min_length=1)
    familiarity: Familiarity | None = None  # of the first graph's embedding


class GeneCalibration(Value):
    """Fitted on held-out patients, for one combination of modalities."""

    temperature: float = Field(gt=0)
    log_prior: tuple[float, ...]  # per class; undoes the class weights of training
    coverage: Probability
    set_threshold: Probability | None  # the least probability in a set; none from too few patients
    patients: int
    visits: int | None = Field(default=1, ge=1)  # each patient's latest so many were read; none for all


class PrecisionTrial(Value):
    """A reduced precision that gave fp32's answers on a task's validation images."""

    precision: Precision
    patients: int
    differences: dict[str, float]  # the largest, in `probability` and in `severity`
    references: StoredFile  # an .npz of phantoms' `pixels`, and each graph's outputs for them at fp32
    tolerance: float  # how far a machine's outputs may lie from those, as a share of their length


class TaskManifest(Value):
    trained_on_phantoms: bool
    data: str  # the data that it was trained and measured on, in a few words
    performance: tuple[Figure, ...] = ()
    recipe: dict[str, JsonValue] = Field(default_factory=dict)  # how it was trained or imported
    class_patients: dict[str, int] = Field(default_factory=dict)  # the training patients in each class
    seen: StoredFile | None = None  # keyed hashes of the patients and images that it has seen
    reduced_precision: PrecisionTrial | None = None  # without one, it is served at fp32

    @property
    def graphs(self) -> list[StoredFile]:
        """Those that read pixels, and so take the time."""
        raise NotImplementedError

    @property
    def hash(self) -> str:
        """Covers every file's hash and every setting. Defaults are left out, so new fields keep it."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class GeneManifest(TaskManifest):
    classes: tuple[str, ...]
    preparation: ImagePreparation
    ensembles: dict[Modality, Ensemble] = Field(min_length=1)
    calibrations: dict[str, GeneCalibration] = Field(default_factory=dict)  # keyed by `combination`

    @property
    def graphs(self) -> list[StoredFile]:
        return _graphs(self.ensembles)


class ScreenerManifest(TaskManifest):
    """Reads FAF, and scores SCREENER_CLASSES."""

    preparation: ImagePreparation
    ensemble: Ensemble
    threshold: Probability

    @property
    def ensembles(self) -> dict[Modality, Ensemble]:
        return {Modality.FAF: self.ensemble}

    @property
    def graphs(self) -> list[StoredFile]:
        return _graphs(self.ensembles)


class QualityManifest(TaskManifest):
    """Reads a FAF image or a volume's median B-scan, and scores QUALITY_CLASSES."""

    preparation: ImagePreparation
    ensembles: dict[Modality, Ensemble] = Field(min_length=1)
    threshold: Probability  # the least score of a gradable scan

    @property
    def graphs(self) -> list[StoredFile]:
        return _graphs(self.ensembles)


class Repeatability(Value):
    """From eyes that were scanned more than once at a visit."""

    bound: float  # 2.77 within-eye standard deviations of severity; a smaller change may be noise
    eyes: int


class MacTelManifest(TaskManifest):
    classes: tuple[str, ...]
    preparation: ViewPreparation
    views: StoredFile
    head: StoredFile
    scale: StoredFile
    familiarity: Familiarity | None = None
    repeatability: Repeatability | None = None

    @property
    def graphs(self) -> list[StoredFile]:
        return [self.views]


class Manifest(Value):
    format_version: int = FORMAT_VERSION
    genes: GeneManifest | None = None
    screener: ScreenerManifest | None = None
    mactel: MacTelManifest | None = None
    quality: QualityManifest | None = None

    @property
    def tasks(self) -> dict[Task, TaskManifest]:
        return {task: entry for task in Task if (entry := getattr(self, task))}

    @property
    def is_demonstration(self) -> bool:
        return any(entry.trained_on_phantoms for entry in self.tasks.values())

    @property
    def hash(self) -> str:
        return hashlib.sha256("".join(entry.hash for entry in self.tasks.values()).encode()).hexdigest()


def _graphs(ensembles: dict[Modality, Ensemble]) -> list[StoredFile]:
    return [graph for ensemble in ensembles.values() for graph in ensemble.graphs]


def combination(modalities: Iterable[Modality]) -> str:
    """A name such as `faf+oct` for the modalities that a patient has."""
    return "+".join(sorted(set(modalities)))
