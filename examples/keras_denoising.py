"""Noise2Noise: a denoiser that never sees a clean image, unless --clean-targets is given.

cropfeed build denoise photos data/clean --val-fraction 0.1
python examples/keras_denoising.py data/clean denoiser.keras
"""

from scores import held_out, print_scores
from training import parse_arguments, restorer, train

arguments = parse_arguments(__doc__, crop=40, **{"clean-targets": {"action": "store_true"}})
outputs = ("input", "target" if arguments.clean_targets else "input2")
model = train(arguments, lambda: restorer(3, 1), "mse", outputs=outputs)
print_scores(model, held_out(arguments.data, arguments.test))
