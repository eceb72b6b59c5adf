"""What the sources share whose files each hold many examples, which are best read in order."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby
from typing import NoReturn

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.example import Example, ExampleImages
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Source
from cropfeed.storage.base import File
from cropfeed.transforms.codecs.decode import Decoded, Header
from cropfeed.transforms.codecs.header import damaged_by

Decode = Callable[[], list[Decoded]]
"""Any thread may call it, to get the images of one example."""


class ContainerSource(Source):
    """Its `join` puts the headers into each example, since the files are open then."""

    @abstractmethod
    def _read(self, examples: list[Example]) -> Generator[Decode, None, None]:
        """Reads examples that have the same files and come in order. Raises `BadExample` if the rest are lost."""

    def read_headers(self, example: Example) -> list[Header]:
        return [Header(*header) for header in example.headers]

    def decode(self, example: Example) -> list[Decoded]:
        with closing(self._read([example])) as decodes:
            return next(decodes)()

    def loaders(self, examples: list[Example], threads: int) -> Iterator[tuple[Example, Callable[[], ExampleImages]]]:
        for _, group in groupby(examples, lambda example: example.files):
            waiting = list(group)
            with closing(self._read(waiting)) as decodes:
                for done, example in enumerate(waiting):
                    try:
                        decode = next(decodes)
                    except BadExample as error:
                        # The lost examples share one key, so that they are one bad example.
                        rest = f"; the examples up to {waiting[-1].key} are lost too" * (example is not waiting[-1])
                        load = partial(fail, error.text + rest)
                        yield from ((one._replace(key=example.key), load) for one in waiting[done:])
                        break
                    yield example, partial(self._images, example, decode)

    def _images(self, example: Example, decode: Decode) -> ExampleImages:
        return self.images_from(example, decode())


def fail(reason: str) -> NoReturn:
    raise BadExample(reason)


@contextmanager
def naming_partner(file: File, own_path: str) -> Iterator[None]:
    """A reason follows the example's key, so it must say if it is about another file."""
    try:
        yield
    except BadExample as error:
        raise error if file.path == own_path else BadExample(f"its partner {file.path} {error.text}") from None


def position_in(key: str) -> int:
    """Undoes `position_key`."""
    return int(key.rpartition("#")[2])


@contextmanager
def as_damaged_file(*kinds: type[Exception]) -> Iterator[None]:
    """Like `as_damage`, for libraries that raise `OSError` for bad bytes. Only a storage failure has a number."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, *kinds) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise damaged_by(error) from None


def chosen_names(holds: str, names: list[str], options: BuildOptions, is_paired: bool) -> list[str]:
    """Gives the inputs and the target, where those are names of columns or features. `holds` starts a refusal."""
    target = options.target or (names[0] if len(names) == 1 else "image")
    chosen = [*options.input, target]
    if not set(chosen) <= set(names) or is_paired != bool(options.input) or target in options.input:
        flags = f"{option('input', 'NAME')} and " * is_paired + option("target", "NAME")
        raise Error(f"{holds}: {', '.join(names) or 'none'}." + f" Choose with {flags}." * bool(names))
    return chosen
