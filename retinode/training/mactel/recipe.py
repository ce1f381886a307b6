"""How a MacTel model is built and fitted."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from retinode.manifest import ViewPreparation
from retinode.training.cohort.splitting import SplitRules
from retinode.training.recipes import Recipe
from retinode.values import Value

_WHOLE_ONLY = (
    *("epochs", "batch_size", "learning_rate", "schedule", "dropout", "precision", "augmentation"),
    *("pooling", "hidden_units", "ordinal_weight"),
)


class Head(Value):
    """A linear head on a backbone that stays as it is."""

    stages: tuple[Annotated[int, Field(ge=1, le=8)], ...] = Field(default=(5, 6, 7), min_length=1)
    penalties: tuple[PositiveFloat, ...] = Field(default=(0.0001, 0.0003, 0.001, 0.003, 0.01), min_length=1)


class ScaleRecipe(Value):
    """The defaults are the paper's."""

    method: Literal["umap", "pca"] = "umap"
    neighbours: int = Field(default=15, ge=2)
    guided: bool = False  # the grades' order shapes what UMAP is given
    least_correlation: float = Field(default=0.6, ge=-1, le=1)  # Spearman's, with the validation grades


class MacTelRecipe(Recipe):
    classes: tuple[str, ...] = ()  # mildest first; without them, the cohort's whole numbers
    preparation: ViewPreparation = ViewPreparation()
    split: SplitRules = SplitRules(validation=0.15, min_test_patients=1)
    head: Head | None = None  # without it, the whole network is fitted
    pooling: tuple[PositiveInt, PositiveInt] = (1, 1)  # the rows and columns averaged before the backbone
    hidden_units: int = Field(default=0, ge=0)  # of a layer that also reads each feature's strongest view
    ordinal_weight: float = Field(default=0, ge=0)  # of a second loss, which lines the features up by grade
    scale: ScaleRecipe = ScaleRecipe()

    def as_used(self) -> dict[str, JsonValue]:
        """For a manifest: without the keys that play no part."""
        return self.model_dump(mode="json", exclude=set(_WHOLE_ONLY if self.head else ()), exclude_none=True)

    @field_validator("classes", mode="before")
    @classmethod
    def _as_names(cls, classes: object) -> object:
        return [str(each) for each in classes] if isinstance(classes, list | tuple) else classes

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        fields = type(self).model_fields
        if self.head and (idle := [key for key in _WHOLE_ONLY if getattr(self, key) != fields[key].default]):
            raise ValueError(f"A recipe with a [head] leaves its backbone alone. Remove {', '.join(idle)}")
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("classes names a grade twice")
        if self.preparation.views < 1:
            raise ValueError("preparation.views must be 1 or more")
        return self
