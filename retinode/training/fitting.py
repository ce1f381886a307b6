"""Fitting one network to examples."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from retinode.errors import RetinodeError
from retinode.training.examples import Examples
from retinode.training.framework import keras, tf
from retinode.training.networks import Classifier
from retinode.training.pipeline import batches, steps_per_epoch
from retinode.training.progress import bars, say
from retinode.training.recipes import Recipe
from retinode.training.workspace import saved_progress

WARM_UP_SHARE = 0.15
SECONDS_BETWEEN_SAVES = 300  # within an epoch; the end of each is saved too

R = TypeVar("R", bound=Recipe)
Build = Callable[[R, tuple[int, ...], int], Classifier]


def fit(
    build: Build[R],
    examples: Examples,
    classes: int,
    recipe: R,
    seed: int,
    name: str,
    work: Path | None = None,
) -> Classifier:
    """Build a network and fit it with Adam on class-weighted cross entropy, on all of the GPUs.

    On a CPU a seed repeats its result exactly, however often the run was killed and resumed from `work`.
    The network that comes back is in float32, and on one device.
    """
    keras.backend.clear_session()
    keras.utils.set_random_seed(seed)
    strategy, precision = _strategy(), _precision(recipe)
    steps = steps_per_epoch(examples, recipe)
    with strategy.scope():
        with _building(precision):
            network = build(recipe, examples.shape, classes)
            optimiser = keras.optimizers.legacy.Adam(_learning_rate(recipe, steps * recipe.epochs))
            network.model.compile(optimiser, "sparse_categorical_crossentropy", jit_compile=False)
        saves = None
        if work:
            first_weights = (weights.tobytes() for weights in network.model.get_weights())
            settings = f"{seed} {precision} {strategy.num_replicas_in_sync} {recipe.model_dump_json()}"
            folder = saved_progress(work, name, settings, examples.digest, *first_weights)
            saves = _resume(network.model, folder)
    done = int(network.model.optimizer.iterations.numpy())
    if done:
        say(f"Resuming {name} after step {done} of {steps * recipe.epochs}.")
    if done < steps * recipe.epochs:
        with _reporting(name, done, steps, recipe.epochs, saves) as callback:
            network.model.fit(
                batches(examples, recipe, seed, done), callbacks=[callback], shuffle=False, verbose=0
            )
    if precision == "float32" and strategy.num_replicas_in_sync == 1:
        return network
    plain = build(recipe, examples.shape, classes)
    plain.model.set_weights(network.model.get_weights())
    return plain


def _strategy() -> tf.distribute.Strategy:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def _precision(recipe: Recipe) -> str:
    """Tensor cores came with compute capability 7, and bfloat16 with 8."""
    if recipe.precision != "auto":
        return recipe.precision
    gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((gpu.get("compute_capability", (0, 0))[0] for gpu in gpus), default=0)
    return "mixed_bfloat16" if oldest >= 8 else "mixed_float16" if oldest == 7 else "float32"


@contextmanager
def _building(precision: str) -> Iterator[None]:
    """Layers take on these settings as they are made. Generators keep dropout's chance in variables."""
    keras.mixed_precision.set_global_policy(precision)
    keras.backend.experimental.enable_tf_random_generator()
    try:
        yield
    finally:
        keras.backend.experimental.disable_tf_random_generator()
        keras.mixed_precision.set_global_policy("float32")


def _learning_rate(recipe: Recipe, steps: int) -> float | keras.optimizers.schedules.LearningRateSchedule:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    warm_up = math.ceil(steps * WARM_UP_SHARE)
    return keras.optimizers.schedules.CosineDecay(
        0.0, max(steps - warm_up, 1), warmup_target=recipe.learning_rate, warmup_steps=warm_up
    )


def _resume(model: keras.Model, folder: Path) -> tf.train.CheckpointManager:
    # Keras leaves dropout's generators out of its checkpoints, and has no public way to them.
    dropouts = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.Dropout)]
    chance = [layer._random_generator._generator for layer in dropouts]
    state = tf.train.Checkpoint(model=model, chance=chance, step=model.optimizer.iterations)
    saves = tf.train.CheckpointManager(state, str(folder), max_to_keep=1)
    if saves.latest_checkpoint:
        try:
            state.restore(saves.latest_checkpoint).expect_partial()  # Adam's slots follow once it has them
        except tf.errors.OpError as error:
            raise RetinodeError(f"The checkpoint in {folder} is damaged. Delete that folder.") from error
    return saves


@contextmanager
def _reporting(
    name: str, done: int, steps: int, epochs: int, saves: tf.train.CheckpointManager | None
) -> Iterator[keras.callbacks.Callback]:
    """All the steps that are left are one epoch to Keras, which cannot start in the middle of its own."""
    callback, saved_at = keras.callbacks.Callback(), time.monotonic()
    with bars("epoch {task.fields[epoch]}, loss {task.fields[loss]:.3f}") as progress:
        bar = progress.add_task(name, total=steps * epochs, completed=done, epoch="", loss=math.nan)

        def after_step(batch: int, logs: dict[str, float]) -> None:
            nonlocal saved_at
            step = done + batch + 1
            if not math.isfinite(logs["loss"]):
                raise RetinodeError(f"The loss of {name} is no longer a number. Lower the learning_rate.")
            epoch = f"{math.ceil(step / steps)}/{epochs}"
            progress.update(bar, completed=step, epoch=epoch, loss=logs["loss"])
            if step % steps == 0:
                callback.model.reset_metrics()
            if saves and (step % steps == 0 or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES):
                saves.save()
                saved_at = time.monotonic()
                if not progress.console.is_terminal:  # a log file gets no bar until the end
                    say(f"{name}: saved at step {step}, in epoch {epoch}, with a loss of {logs['loss']:.3f}.")

        callback.on_train_batch_end = after_step
        yield callback
