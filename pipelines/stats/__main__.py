"""The process that `cropfeed.stats` starts."""

import sys

from cropfeed.pipelines.stats import child_files, stats_in_this_process

if __name__ == "__main__":
    request, result, errors = child_files(sys.argv[1])
    with errors.recording():
        result.write(stats_in_this_process(*request.read()))
