"""Learned compression at a fixed rate: each block of 8×8 pixels becomes 16 numbers of 4 bits, or one bit a pixel.

cropfeed build compress photos data/crops --val-fraction 0.1
python examples/keras_compression.py data/crops codec.keras
"""

import keras
from scores import held_out
from training import parse_arguments, train

import cropfeed


@keras.saving.register_keras_serializable()
class Quantise(keras.layers.Layer):
    """Rounds to 16 levels, and lets the gradient pass as if it had not."""

    def call(self, values: keras.KerasTensor) -> keras.KerasTensor:
        return values + keras.ops.stop_gradient(keras.ops.round(values * 15) / 15 - values)


def codec() -> keras.Model:
    halve = {"kernel_size": 4, "strides": 2, "padding": "same"}
    return keras.Sequential(
        [
            keras.Input((None, None, 3)),
            *(keras.layers.Conv2D(32, activation="relu", **halve) for _ in range(2)),
            keras.layers.Conv2D(16, activation="sigmoid", **halve),
            Quantise(),
            *(keras.layers.Conv2DTranspose(32, activation="relu", **halve) for _ in range(2)),
            keras.layers.Conv2DTranspose(3, **halve),
        ]
    )


arguments = parse_arguments(__doc__, crop=64)
model = train(arguments, codec, "mse", outputs=("target", "target"))
scores = cropfeed.evaluate(model, held_out(arguments.data, arguments.test), pad_to=8)
print(f"PSNR {scores.psnr:.2f} dB at one bit a pixel")
