"""Arrays in `.h5` and `.mat` files. The option `axes` says which axes count the examples, and which are the image's."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropfeed.errors import BadExample, Error
from cropfeed.messages import option
from cropfeed.pipelines.counts import BuildCounts
from cropfeed.pipelines.example import Example, position_key
from cropfeed.pipelines.options import BuildOptions
from cropfeed.pipelines.sources.base import Found, require_content
from cropfeed.pipelines.sources.containers.array_files import Index, StoredArray, opened_arrays
from cropfeed.pipelines.sources.containers.base import ContainerSource, Decode, naming_partner, position_in
from cropfeed.pipelines.sources.kinds import ARRAY_SUFFIXES, Kind, kind_of
from cropfeed.pipelines.sources.listing import Tree, is_hidden
from cropfeed.pipelines.sources.pairing import Pairing
from cropfeed.pipelines.sources.splits import split_in_name
from cropfeed.results import Bad
from cropfeed.storage.base import File, Folder
from cropfeed.transforms.codecs.decode import Decoded, decode_image, upright_header
from cropfeed.transforms.codecs.header import Layout, check_size, unknown_bands

_FILE_AND_NAME = re.compile(rf"(.*\.(?:{'|'.join(ARRAY_SUFFIXES)}|\*))(?::(.+))?", re.IGNORECASE | re.DOTALL)
_ANY_FILE = "{file:path}.*"
_TYPES = ("bool", "uint8", "uint16", "float16", "float32", "float64")
_BYTES_AT_ONCE = 64_000_000
"""One chunk of a compressed array may hold a part of many images, so they are read together."""


def is_array_file(path: str) -> bool:
    return kind_of(path) == Kind.ARRAYS and not is_hidden(path)


class _Role(NamedTuple):
    template: str
    name: str | None
    """Without it, the file must have just one array with these axes."""
    axes: str


def _role(text: str, axes: str) -> _Role:
    """Reads `NAME`, `TEMPLATE` or `TEMPLATE:NAME`.

    >>> _role("gt/{id:d}.mat:x", "HW")[:2], _role("label", "HW")[:2]
    (('gt/{id:d}.mat', 'x'), ('{file:path}.*', 'label'))
    """
    found = _FILE_AND_NAME.fullmatch(text)
    return _Role(found[1], found[2], axes) if found else _Role(_ANY_FILE, text.lstrip("/") or None, axes)


class _ImageArray:
    """One array, as a row of images."""

    def __init__(self, arrays: dict[str, StoredArray], role: _Role, keep_channels: bool) -> None:
        fitting = [name for name, array in arrays.items() if len(array.shape) == len(role.axes)]
        self.name = role.name or (fitting[0] if len(fitting) == 1 else "")
        if self.name not in fitting:
            wanted = f"no array {role.name}" if role.name else f"{len(fitting) or 'no'} arrays"
            advice = f"name one, as in {option('target', fitting[0])}" if fitting else f"check {option('axes')}"
            raise BadExample(f"has {wanted} with the {len(role.axes)} axes {role.axes}; {advice}. {_listing(arrays)}")
        self._array, self._axes = arrays[self.name], role.axes
        self._counting = [axis for axis, letter in enumerate(role.axes) if letter == "N"]
        self.counts = tuple(self._array.shape[axis] for axis in self._counting)
        sizes = {"C": 1} | dict(zip(role.axes, self._array.shape, strict=True))
        self._shape = (sizes["H"], sizes["W"], sizes["C"])
        self._check(keep_channels)
        self.layout = Layout(*self._shape[:2], min(self._array.dtype.itemsize, 2), channels=self._shape[2])
        self.image_bytes = math.prod(self._shape) * self._array.dtype.itemsize
        self._held: NDArray[Any] = np.empty(0)
        self._held_from = 0

    def _check(self, keep_channels: bool) -> None:
        if self._array.fault:
            raise BadExample(f"has an array {self.name} that {self._array.fault}")
        if (kind := self._array.dtype.name) not in _TYPES:
            raise BadExample(f"has {kind} in {self.name}, whose range is unknown; save it as uint8, uint16 or floats")
        if self._shape[2] not in (1, 3) and not keep_channels:
            raise unknown_bands(self._shape[2], f"the axis C of {self._axes} in {self.name} {self._array.shape}")
        check_size(*self._shape)

    def image(self, position: int, last_wanted: int) -> NDArray[Any]:
        if not 0 <= position - self._held_from < len(self._held):
            self._held = np.empty(0)
            self._held_from, index = self._block_at(position, last_wanted)
            order = [*self._counting, *(self._axes.index(letter) for letter in "HWC" if letter in self._axes)]
            self._held = self._array.read(index).transpose(order).reshape(-1, *self._shape)
        # A view would keep the whole block. Any transposing is left to the threads that decode.
        return self._held[position - self._held_from].copy("K")

    def _block_at(self, position: int, last_wanted: int) -> tuple[int, Index]:
        """Gives the first position and the index of a block of images that includes this one."""
        index: list[int | slice] = [slice(None)] * len(self._axes)
        first, most = 0, max(1, _BYTES_AT_ONCE // self.image_bytes)
        for depth, axis in enumerate(self._counting):
            each = math.prod(self.counts[depth + 1 :])
            start = (position - first) // each
            first += start * each
            index[axis] = slice(start, start + max(1, min(most // each, (last_wanted - first) // each + 1)))
            if each <= most:
                break
        return first, tuple(index)


def _listing(arrays: dict[str, StoredArray]) -> str:
    shown = [f"{name} {array.shape} {array.dtype.name}" for name, array in list(arrays.items())[:5]]
    more = f", and {len(arrays) - len(shown):,} more" * (len(arrays) > len(shown))
    return f"It holds {', '.join(shown) or 'no array of numbers'}{more}"


class ArrayImages(ContainerSource):
    """The options `input` and `target` name arrays, files, or both. Images pair by their index."""

    def __init__(self, tree: Tree, options: BuildOptions, is_paired: bool) -> None:
        super().__init__(tree, options)
        texts = [*options.input, options.target or ""]
        if not options.axes:
            raise self._question(
                f"Say what the axes are, as in {option('axes', 'NHWC')}: N counts the examples and may be repeated, "
                "H and W are the height and width, and C is the channels."
            )
        axes = options.axes.split(",")
        if len(axes) not in (1, len(texts)):
            raise Error(f"{option('axes')} has {len(axes)} orders. Give one, or one for each input and the target.")
        self._roles = list(map(_role, texts, axes * len(texts)))
        is_complete = bool(options.input and options.target) if is_paired else not options.input
        if not is_complete or len({role[:2] for role in self._roles}) < len(texts):
            flags = f"{option('input', 'NAME')} and " * is_paired + option("target", "NAME")
            raise self._question(f"Choose with {flags}. In place of NAME, you can write FILE or FILE:NAME.")
        *inputs, target = self._templates = list(dict.fromkeys(role.template for role in self._roles))
        self._pairing = Pairing(inputs, target, whole_source=bool(options.split))
        self.input_count, self.templates = len(options.input), tuple(self._templates)
        self.value_types = self._pairing.value_types

    def _question(self, request: str) -> Error:
        file = min(file for file in self.tree.all_files() if is_array_file(file.path))
        address = self.storage.address(file.path)
        try:
            with self._arrays_in(file) as arrays:
                return Error(f"{address} is a file of arrays. {_listing(arrays)}.", request)
        except BadExample as error:
            return Error(f"{address} {error.text}.")

    @contextmanager
    def _arrays_in(self, file: File) -> Iterator[dict[str, StoredArray]]:
        require_content(file)
        with self.storage.open(file) as opened, opened_arrays(opened, file.size) as arrays:
            yield arrays

    def search(self, task: File | Folder, counts: BuildCounts) -> Iterator[tuple[str, Any]]:
        files = self.tree.wanted_files(task, is_array_file, "not files of arrays", counts)
        for item in self._pairing.match_all(files, counts):
            yield f"\0{item.key}" if isinstance(item, Bad) else "\0".join(item.join_key), item

    def join(self, items: list[Any]) -> Iterator[Found]:
        if isinstance(items[0], Bad):
            yield Found(items[0], [items[0].key])
            return
        for paired, files in self._pairing.join(items):
            found = [paired] if isinstance(paired, Bad) else self._examples(paired)
            yield from (Found(example, [example.key, *(file.path for file in files)]) for example in found)

    def _examples(self, paired: Example) -> list[Any]:
        files = tuple(paired.files[self._templates.index(role.template)] for role in self._roles)
        path = files[self.input_count // 2].path

        def describe() -> list[Example]:
            with self._opened(files, path) as arrays:
                headers = tuple(tuple(upright_header(array.layout, self.decoding)) for array in arrays)
                counts, size = arrays[0].counts, sum(array.image_bytes for array in arrays)
            whole = paired._replace(key=path, files=files, headers=headers)
            if not counts:
                return [whole]
            whole = whole._replace(split=paired.split or split_in_name(files[-1].path.rpartition("/")[2]))
            return [whole._replace(key=position_key(path, at), span=(at, size)) for at in range(math.prod(counts))]

        try:
            return self.storage.retrying(path, describe)
        except BadExample as error:
            return [Bad(path, error.text)]

    @contextmanager
    def _opened(self, files: tuple[File, ...], own_path: str) -> Iterator[list[_ImageArray]]:
        with ExitStack() as stack:
            arrays, opened = [], {}
            for file, role in zip(files, self._roles, strict=True):
                with naming_partner(file, own_path):
                    if file not in opened:
                        opened[file] = stack.enter_context(self._arrays_in(file))
                    arrays.append(_ImageArray(opened[file], role, self.decoding.keep_channels))
            first = arrays[0]
            for file, other in zip(files[1:], arrays[1:], strict=True):
                if (file, other.name) == (files[0], first.name):
                    raise BadExample(f"would pair {first.name} with itself; name each array")
                if other.counts != first.counts:
                    raise BadExample(
                        f"counts {first.counts} images in {first.name}, but {file.path} counts {other.counts} in "
                        f"{other.name}, so nothing says which belong together"
                    )
            yield arrays

    def _read(self, examples: list[Example]) -> Generator[Decode, None, None]:
        files = examples[0].files
        positions = [position_in(example.key) if example.span else 0 for example in examples]
        own_path = files[self.input_count // 2].path
        with self._opened(files, own_path) as arrays:
            for position in positions:
                images = []
                for file, array in zip(files, arrays, strict=True):
                    with naming_partner(file, own_path):
                        images.append((array.image(position, positions[-1]), array.layout))
                yield partial(self._decode, images)

    def _decode(self, images: list[tuple[NDArray[Any], Layout]]) -> list[Decoded]:
        return [decode_image(partial(_samples, image), lambda: None, layout, self.decoding) for image, layout in images]


def _samples(image: NDArray[Any]) -> NDArray[Any]:
    return image * np.uint8(255) if image.dtype == bool else image.astype(image.dtype.newbyteorder("="), copy=False)
