"""Video super-resolution from three frames. A dataset of the recipe triplets serves as well.

cropfeed build video clips data/video --scale 2 --val-fraction 0.1
python examples/keras_video.py data/video video.keras
"""

from scores import held_out, print_scores
from training import parse_arguments, restorer, train

import cropfeed

arguments = parse_arguments(__doc__, crop=64)
model = train(arguments, lambda: restorer(9, cropfeed.open(arguments.data).scale), "mae", augment=("hflip", "rot90"))
print_scores(model, held_out(arguments.data, arguments.test))
