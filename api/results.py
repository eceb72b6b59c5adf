"""The types of what `build`, `audit` and `stats` return."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NotRequired, TypedDict


class Bad(NamedTuple):
    """A bad example, and what is wrong with it."""

    key: str
    reason: str


@dataclass(frozen=True)
class BuildReport:
    """The result of `cropfeed.build`. In a dry run, the counts are those that a build would start with."""

    out: str
    recipe: str
    scale: int
    encoding: str
    """How the pixels are stored. If the option was `auto`, this is what the build chose."""
    dry_run: bool
    splits: dict[str, int]
    """The number of examples in each split."""
    folders: dict[str, int]
    """The number of examples in each of the first thousand folders."""
    first_examples: list[list[str]]
    """The files of the first few examples: the inputs, then the target."""
    raw_bytes: int
    shortest_training_side: int | None
    bad: list[Bad]
    bad_count: int
    dropped_small: int
    passed_over: dict[str, int]
    """The number of files and examples that were not asked for, by the reason."""
    unmatched: list[str]
    """A few of the images that fit no template."""
    unused_exclusions: list[str]
    """A few of the lines of `exclude` that matched nothing."""
    shards_written: int
    shards_reused: int
    several_frames: int
    """The number of examples with a file of several frames or pages, of which only the first was taken."""
    composited: int
    """The number of examples whose pixels changed when their alpha was composited on white."""
    refusal: list[str] = field(default_factory=list)
    """The lines of the error, if the build was refused for another reason than bad examples."""
    added: int | None = None
    removed: int | None = None
    """How many examples came and went. Both are None if OUT held no dataset."""
    templates: list[str] = field(default_factory=list)
    """The templates that `layout` or two folders stood for: the inputs', then the target's."""
    stored_bytes: int = 0
    replaced_bytes: int = 0
    """The size of the replaced files that are kept for open datasets."""
    seconds: float = 0
    has_run: bool = True
    """It is False, and the counts are empty, if the Beam options only staged the job for a later launch."""
    channels: dict[str, int] = field(default_factory=dict)
    """The number of channels of each stored role."""
    values: dict[str, str] = field(default_factory=dict)
    """The types of the named values that the records hold."""

    @property
    def examples(self) -> int:
        return sum(self.splits.values())


FindingKind = Literal["leak", "duplicate", "mismatched", "misaligned", "blank"]


class Place(TypedDict):
    """Where an example lies. `against` names its dataset, and is None for the audited one."""

    against: str | None
    split: str
    row: int


class Finding(TypedDict):
    """One thing that an audit found. `exclude` has the keys that a build should leave out."""

    kind: FindingKind
    keys: list[str]
    detail: str
    exclude: list[str]
    places: list[Place]
    shift: NotRequired[list[float]]


class AuditSummary(TypedDict):
    examples: int
    splits: dict[str, int]
    against: list[str]
    counts: dict[FindingKind, int]
    to_exclude: int


class Histogram(TypedDict):
    edges: list[int]
    counts: list[int]


class AuditResult(TypedDict):
    """The result of `cropfeed.audit`. The histograms are of the targets' `shorter_side` and `brightness`."""

    summary: AuditSummary
    findings: list[Finding]
    histograms: dict[Literal["shorter_side", "brightness"], Histogram]


class RoleStatistics(TypedDict):
    """`mean`, `std` and `histogram` have an entry for each channel. `height` and `width` have the quartiles."""

    mean: list[float]
    std: list[float]
    histogram: list[list[int]]
    height: dict[str, int]
    width: dict[str, int]


class Statistics(TypedDict):
    """The result of `cropfeed.stats`. `transform_fn` is the address of the SavedModel."""

    split: str
    examples: int
    index: str
    input: NotRequired[RoleStatistics]
    target: NotRequired[RoleStatistics]
    transform_fn: NotRequired[str]
