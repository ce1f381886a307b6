"""Fitting one network to examples."""

import math
from collections.abc import Callable
from typing import TypeVar

from retinode.training.examples import Examples
from retinode.training.framework import keras
from retinode.training.networks import Classifier
from retinode.training.pipeline import batches
from retinode.training.progress import bars
from retinode.training.recipes import Recipe

WARM_UP_SHARE = 0.15

R = TypeVar("R", bound=Recipe)
Build = Callable[[R, tuple[int, ...], int], Classifier]


def fit(build: Build[R], examples: Examples, classes: int, recipe: R, seed: int, name: str) -> Classifier:
    """Build a network and fit it with Adam on class-weighted cross entropy. A seed repeats its result."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    network = build(recipe, examples.shape, classes)
    steps = math.ceil(len(examples) / recipe.batch_size)
    optimiser = keras.optimizers.legacy.Adam(_learning_rate(recipe, steps * recipe.epochs))
    network.model.compile(optimiser, "sparse_categorical_crossentropy", jit_compile=False)
    with bars("loss {task.fields[loss]:.3f}") as progress:
        bar = progress.add_task(name, total=steps * recipe.epochs, loss=math.nan)
        advance = keras.callbacks.LambdaCallback(
            on_batch_end=lambda _, logs: progress.update(bar, advance=1, loss=logs["loss"])
        )
        network.model.fit(
            batches(examples, classes, recipe, seed),
            epochs=recipe.epochs,
            steps_per_epoch=steps,
            callbacks=[advance],
            verbose=0,
        )
    return network


def _learning_rate(recipe: Recipe, steps: int) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warm_up = math.ceil(steps * WARM_UP_SHARE)
    return keras.optimizers.schedules.CosineDecay(
        0.0, max(steps - warm_up, 1), warmup_target=recipe.learning_rate, warmup_steps=warm_up
    )
