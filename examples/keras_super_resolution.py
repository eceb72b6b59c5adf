"""Super-resolution.

cropfeed build sr photos data/x4 --scale 4 --val-fraction 0.1
python examples/keras_super_resolution.py data/x4 x4.keras
"""

from scores import held_out, print_scores
from training import parse_arguments, restorer, train

import cropfeed

arguments = parse_arguments(__doc__, crop=96)
model = train(arguments, lambda: restorer(3, cropfeed.open(arguments.data).scale), "mae")
print_scores(model, held_out(arguments.data, arguments.test))
