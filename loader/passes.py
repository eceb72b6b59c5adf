"""Numbers the iterations over a dataset, so that none replays another."""

import itertools

from cropfeed.loader.options import LoaderOptions


class Passes:
    def __init__(self, options: LoaderOptions) -> None:
        self._options = options
        self._begun = itertools.count()

    def __reduce__(self) -> tuple[type, tuple[LoaderOptions]]:
        return Passes, (self._options,)

    def begin(self) -> tuple[int, int]:
        """The next pass, and its first step."""
        options = self._options
        if not options.training:
            return 0, options.start_step
        earlier = next(self._begun)
        # Without start_pass, an endless dataset is taken to be one long pass. Keras may peek at it before it trains,
        # so the next iteration must not go back to steps that the earlier run has had.
        is_one_pass = options.epochs is None and options.start_pass is None
        return (options.start_pass or 0) + earlier, options.start_step if is_one_pass or not earlier else 0
