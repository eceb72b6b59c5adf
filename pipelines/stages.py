"""The build as Beam transforms, for a pipeline of your own. `cropfeed.pipelines.build.build_job` gives their job."""

from apache_beam.pvalue import PBegin, PCollection

from cropfeed.pipelines.build.discover import FindExamples, SourceSummary
from cropfeed.pipelines.build.job import BuildJob
from cropfeed.pipelines.build.plan import PlanShards
from cropfeed.pipelines.build.publish import Commit
from cropfeed.pipelines.build.shards import ShardPlan
from cropfeed.pipelines.build.write import WriteShards
from cropfeed.pipelines.dofns import JobTransform
from cropfeed.pipelines.example import Example

__all__ = [
    "BuildDataset",
    "BuildJob",
    "Commit",
    "Example",
    "FindExamples",
    "PlanShards",
    "ShardPlan",
    "SourceSummary",
    "WriteShards",
]


class BuildDataset(JobTransform[BuildJob]):
    """Takes the pipeline, and runs all four stages."""

    def expand(self, pipeline: PBegin) -> PCollection:
        examples, summary = pipeline | FindExamples(self.job)
        receipts, counts = (examples, summary) | PlanShards(self.job) | WriteShards(self.job, self.threads)
        return (receipts, counts, summary) | Commit(self.job)
