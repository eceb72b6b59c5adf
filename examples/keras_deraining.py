"""Deraining, or any task with given pairs of one size.

cropfeed build paired pairs data/rain --input 'rain-{id:d}.png' --target 'norain-{id:d}.png' --val-fraction 0.1
python examples/keras_deraining.py data/rain derainer.keras
"""

from scores import held_out, print_scores
from training import parse_arguments, restorer, train

arguments = parse_arguments(__doc__, crop=48)
model = train(arguments, lambda: restorer(3, 1), "mse", augment="hflip")
print_scores(model, held_out(arguments.data, arguments.test))
