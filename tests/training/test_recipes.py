import pytest
from typer.testing import CliRunner

from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.training.recipes import Augmentation, GeneRecipe, ImageRecipe, load_recipe

KINDS = {Task.GENES: GeneRecipe, Task.SCREENER: ImageRecipe, Task.QUALITY: ImageRecipe}


def genes(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_text(text, encoding=encoding)
    return load_recipe(tmp_path / "mine.toml", Task.GENES, GeneRecipe)


@pytest.mark.parametrize("name", ["paper", "small-cohort"])
@pytest.mark.parametrize("task", KINDS)
def test_a_printed_recipe_is_the_shipped_one(tmp_path, name, task):
    printed = CliRunner().invoke(app, ["recipe", name, "--task", task], catch_exceptions=False).stdout
    (tmp_path / "copy.toml").write_text(printed, encoding="utf-8")
    assert load_recipe(tmp_path / "copy.toml", task, KINDS[task]) == load_recipe(name, task, KINDS[task])


def test_the_paper_recipe_has_the_papers_settings():
    recipe = load_recipe("paper", Task.GENES, GeneRecipe)
    settings = (recipe.backbone, recipe.members, recipe.batch_size, recipe.learning_rate, recipe.dropout)
    assert settings == ("coatnet0", 5, 16, 0.0001, 0.5)
    faf, ir, oct_ = map(recipe.for_modality, (Modality.FAF, Modality.IR, Modality.OCT))
    assert (faf.epochs, ir.epochs, oct_.epochs) == (100, 100, 25)
    assert ir.augmentation == oct_.augmentation == Augmentation(flip=True, brightness=0.5)
    assert faf.augmentation == Augmentation(flip=True, brightness=0.5, rotation_degrees=15)
    screener = load_recipe("paper", Task.SCREENER, ImageRecipe)
    assert (screener.members, screener.epochs, screener.augmentation) == (1, 100, faf.augmentation)


def test_a_file_changes_only_the_keys_that_it_names(tmp_path):
    (tmp_path / "site.toml").write_text('based_on = "paper"\n[split]\nmin_patients = 5\n')
    mine = genes(tmp_path, 'based_on = "site.toml"\r\nmembers = 2\r\n', encoding="utf-8-sig")
    paper = load_recipe("paper", Task.GENES, GeneRecipe)
    split = paper.split.model_copy(update={"min_patients": 5})
    assert mine == paper.model_copy(update={"members": 2, "split": split})


def test_a_users_epochs_hold_for_every_modality_unless_they_say_otherwise(tmp_path):
    mine = genes(tmp_path, 'based_on = "paper"\nepochs = 2\n[ir]\nepochs = 3\n[augmentation]\nflip = false')
    assert {kind: mine.for_modality(kind).epochs for kind in Modality} == {"faf": 2, "ir": 3, "oct": 2}
    assert mine.for_modality(Modality.FAF).augmentation == Augmentation(brightness=0.5, rotation_degrees=15)


def test_whole_networks_may_start_from_pretrained_weights(tmp_path):
    assert genes(tmp_path, 'based_on = "paper"\nbackbone = "efficientnet-b0"\nweights = "b0"').weights == "b0"


def test_a_folder_of_weights_is_found_beside_the_file(tmp_path):
    (tmp_path / "b0").mkdir()
    assert genes(tmp_path, 'based_on = "small-cohort"\nweights = "b0"').weights == str(tmp_path / "b0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'based_on = "paper"\nepoch = 3\ndropout = 2',
            r"(?s)dropout: .*less than 1.*epoch: There is no such key",
        ),
        ('based_on = "small-cohort"\nepochs = 3', "leaves its backbone alone. Remove epochs"),
        ('based_on = "small-cohort"\nmembers = 1', "members must be 2 or more"),
        ('based_on = "mine.toml"', "based_on itself"),
        ('based_on = "huge"', "no recipe huge. Name paper, small-cohort or a TOML file"),
        ("backbone = tiny", "is not TOML.*line 1"),
        ("", "backbone: Field required"),
    ],
)
def test_a_wrong_recipe_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(RetinodeError, match=message):
        genes(tmp_path, text)
