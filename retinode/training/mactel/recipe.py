"""How a MacTel model is built and fitted."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from retinode.manifest import ViewPreparation
from retinode.training.cohort.splitting import SplitRules
from retinode.training.recipes import Head, Recipe
from retinode.values import Value


class ScaleRecipe(Value):
    """The defaults are the paper's."""

    method: Literal["umap", "pca"] = "umap"
    neighbours: int = Field(default=15, ge=2)
    guided: bool = False  # the grades' order shapes what UMAP is given
    least_correlation: float = Field(default=0.6, ge=-1, le=1)  # Spearman's, with the validation grades


class MacTelRecipe(Recipe):
    HEAD_KEY = "head"
    WHOLE_ONLY = (*Recipe.WHOLE_ONLY, "pooling", "hidden_units", "ordinal_weight")

    classes: tuple[str, ...] = ()  # mildest first; without them, the cohort's whole numbers
    preparation: ViewPreparation = ViewPreparation()
    split: SplitRules = SplitRules(validation=0.15, min_test_patients=1)
    head: Head | None = None  # without it, the whole network is fitted
    pooling: tuple[PositiveInt, PositiveInt] = (1, 1)  # the rows and columns averaged before the backbone
    hidden_units: int = Field(default=0, ge=0)  # of a layer that also reads each feature's strongest view
    ordinal_weight: float = Field(default=0, ge=0)  # of a second loss, which lines the features up by grade
    scale: ScaleRecipe = ScaleRecipe()

    @field_validator("classes", mode="before")
    @classmethod
    def _as_names(cls, classes: object) -> object:
        return [str(each) for each in classes] if isinstance(classes, list | tuple) else classes

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({name.casefold() for name in self.classes}) < len(self.classes):
            raise ValueError("classes names a grade twice")
        if self.preparation.views < 1:
            raise ValueError("preparation.views must be 1 or more")
        return self
