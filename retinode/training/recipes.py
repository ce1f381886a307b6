"""How a task's networks are built and fitted."""

from typing import Literal

from pydantic import Field

from retinode.findings import Probability
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.values import Value


class Augmentation(Value):
    """Random changes to each training example. A volume's views all change alike."""

    flip: bool = False
    brightness: float = Field(default=0, ge=0, lt=1)  # grey levels are scaled by 1 plus or minus this
    rotation_degrees: float = Field(default=0, ge=0)
    shift: float = Field(default=0, ge=0, lt=1)  # as a share of the image's side


class Recipe(Value):
    backbone: str
    epochs: int = Field(gt=0)
    batch_size: int = Field(gt=0)
    learning_rate: float = Field(gt=0)
    schedule: Literal["constant", "one-cycle"] = "constant"
    dropout: float = Field(default=0, ge=0, lt=1)
    augmentation: Augmentation = Augmentation()
    familiarity_margin: float = Field(default=1, ge=1)  # times the distance of most held-out scans


class ImageRecipe(Recipe):
    preparation: ImagePreparation = ImagePreparation()
    members: int = Field(default=1, gt=0)  # networks in an ensemble


class GeneRecipe(ImageRecipe):
    coverage: Probability = 0.9


class MacTelRecipe(Recipe):
    preparation: ViewPreparation = ViewPreparation()
    pooling: tuple[int, int] = (1, 1)  # the rows and columns that are averaged before the backbone
    ordinal: bool = False  # also fit the last feature layer to lie along the grades, unlike the paper
    umap_learning_rate: float = Field(default=1, gt=0)  # a small one keeps separate islands in their order
    least_scale_correlation: float = 0.7  # Spearman's, with held-out grades; a worse scale is refused
