"""What the Keras examples share: their arguments, a small network, and training that resumes exactly."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

import cropfeed


def parse_arguments(description: str | None, crop: int, **more: dict[str, Any]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="the OUT of cropfeed build")
    parser.add_argument("checkpoint", type=Path, help="a .keras file; training goes on from it if it exists")
    parser.add_argument("--test", help="another dataset to evaluate on, in place of the val or test split")
    parser.add_argument("--steps", type=int, default=2000, help="in all, counting those of earlier runs")
    parser.add_argument("--save-every", type=int, default=500)
    parser.add_argument("--crop", type=int, default=crop)
    parser.add_argument("--batch-size", type=int, default=16)
    for name, settings in more.items():
        parser.add_argument(f"--{name}", **settings)
    return parser.parse_args()


def restorer(channels: int, scale: int, width: int = 32, depth: int = 5) -> keras.Model:
    """Learns what to add to the enlarged input, or to the middle one of stacked inputs."""
    given = features = keras.Input((None, None, channels))
    middle = given[..., channels // 6 * 3 : channels // 6 * 3 + 3]
    features = keras.layers.Rescaling(2, -1)(features)
    for _ in range(depth):
        features = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(features)
    change = keras.layers.Conv2D(3 * scale**2, 3, padding="same", kernel_initializer="zeros")(features)
    if scale > 1:
        change = keras.ops.depth_to_space(change, scale)
        middle = keras.layers.UpSampling2D(scale, interpolation="bicubic")(middle)
    return keras.Model(given, middle + change)


def train(
    arguments: argparse.Namespace, make_model: Callable[[], keras.Model], loss: str, **options: Any
) -> keras.Model:
    """`options` go to the loader. The step in the checkpoint is all that the data needs to resume."""
    keras.utils.set_random_seed(0)
    if arguments.checkpoint.exists():
        model = keras.models.load_model(arguments.checkpoint)
    else:
        model = make_model()
        model.compile(keras.optimizers.Adam(keras.optimizers.schedules.InverseTimeDecay(1e-3, 1000, 1)), loss)
    done, each = int(model.optimizer.iterations), arguments.save_every
    data = cropfeed.train_dataset(
        arguments.data, crop=arguments.crop, batch_size=arguments.batch_size, start_step=done, small="skip", **options
    )
    save = keras.callbacks.ModelCheckpoint(arguments.checkpoint)
    epochs = {"initial_epoch": done // each, "epochs": arguments.steps // each}
    model.fit(data, steps_per_epoch=each, callbacks=[save], shuffle=False, verbose=2, **epochs)
    return model
