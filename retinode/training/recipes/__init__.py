"""How a task's networks are built and fitted. The folders beside this file hold the shipped recipes."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, field_serializer, model_validator

from retinode.findings import Probability
from retinode.inference.familiarity import USUAL_MARGIN
from retinode.manifest import ImagePreparation
from retinode.training.cohort.splitting import SplitRules
from retinode.training.recipes.files import load_recipe
from retinode.values import Value

__all__ = [
    "Augmentation",
    "GeneRecipe",
    "Head",
    "Heads",
    "ImageRecipe",
    "Recipe",
    "Weighting",
    "load_recipe",
]

# Either way every class weighs the same. Within a class, each image does, or each patient.
Weighting = Literal["images", "patients"]


class Augmentation(Value):
    """Random changes to each training example. A volume's views all change alike."""

    flip: bool = False
    brightness: float = Field(default=0, ge=0, lt=1)  # grey levels are scaled by 1 plus or minus this
    rotation_degrees: float = Field(default=0, ge=0)
    shift: float = Field(default=0, ge=0, lt=1)  # as a share of the image's side


class Recipe(Value):
    HEAD_KEY: ClassVar[str] = "heads"  # the section that leaves the backbone as it is
    WHOLE_ONLY: ClassVar[tuple[str, ...]] = (
        *("epochs", "batch_size", "learning_rate", "schedule"),
        *("dropout", "precision", "augmentation"),
    )

    backbone: str
    weights: str | None = None  # pretrained: a model's name on Hugging Face, or a folder
    epochs: int = Field(default=100, gt=0)
    batch_size: int = Field(default=16, gt=0)  # over all GPUs together
    learning_rate: float = Field(default=0.0001, gt=0)
    schedule: Literal["constant", "one-cycle"] = "constant"
    dropout: float = Field(default=0, ge=0, lt=1)
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    weighting: Weighting = "images"
    augmentation: Augmentation = Augmentation()
    familiarity_margin: float = Field(default=USUAL_MARGIN, ge=1)
    split: SplitRules = SplitRules()

    def as_used(self) -> dict[str, JsonValue]:
        """For a manifest: without the keys that play no part."""
        return self.model_dump(mode="json", exclude=set(self._idle_keys()), exclude_none=True)

    def _idle_keys(self) -> tuple[str, ...]:
        return self.WHOLE_ONLY if getattr(self, self.HEAD_KEY, None) else ()

    @model_validator(mode="after")
    def _sets_no_idle_key(self) -> Self:
        fields = type(self).model_fields
        if idle := [key for key in self._idle_keys() if getattr(self, key) != fields[key].default]:
            raise ValueError(
                f"A recipe with [{self.HEAD_KEY}] leaves its backbone alone. Remove {', '.join(idle)}"
            )
        return self


class ModalityChanges(Value):
    """Where one modality's networks are fitted differently from the others'."""

    epochs: int | None = Field(default=None, gt=0)
    augmentation: Augmentation = Augmentation()  # only the keys that are given

    @field_serializer("augmentation")
    def _as_given(self, augmentation: Augmentation) -> dict[str, JsonValue]:
        return augmentation.model_dump(exclude_unset=True)


class Head(Value):
    """A linear head on a backbone that stays as it is."""

    stages: tuple[Annotated[int, Field(ge=1, le=8)], ...] = Field(default=(5, 6, 7), min_length=1)
    penalties: tuple[PositiveFloat, ...] = Field(default=(0.0001, 0.0003, 0.001, 0.003, 0.01), min_length=1)


class Heads(Head):
    """One for each member of an ensemble."""

    most_images: int = Field(default=10_000, ge=100)  # per modality, drawn evenly from the patients


class ImageRecipe(Recipe):
    WHOLE_ONLY = (*Recipe.WHOLE_ONLY, "faf", "ir", "oct")

    preparation: ImagePreparation = ImagePreparation()
    members: int = Field(default=1, gt=0)  # networks in an ensemble
    heads: Heads | None = None  # without them, whole networks are fitted
    faf: ModalityChanges = ModalityChanges()
    ir: ModalityChanges = ModalityChanges()
    oct: ModalityChanges = ModalityChanges()

    def for_modality(self, modality: str) -> Self:
        own = getattr(self, modality)
        augmentation = self.augmentation.model_copy(update=own.augmentation.model_dump(exclude_unset=True))
        return self.model_copy(update={"epochs": own.epochs or self.epochs, "augmentation": augmentation})

    @model_validator(mode="after")
    def _suits_its_heads(self) -> Self:
        if self.heads and self.members < 2:
            raise ValueError("Heads are cross-validated against each other, so members must be 2 or more")
        return self


class GeneRecipe(ImageRecipe):
    coverage: Probability = 0.9
