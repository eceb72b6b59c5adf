"""Each kind of SOURCE: how the same pairs are packed into it, how cropfeed builds it, and how the peer reads it."""

import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.breadth.records import Pair, Reader, decode
from benchmarks.containers import PACKERS
from benchmarks.machine import CORES

ROLES = ("input", "target")
ROWS_PER_GROUP = 25


@dataclass(frozen=True)
class Kind:
    pack: Callable[[list[Path], Path], None]  # Takes files named NUMBER_ROLE.png, in order, and an empty folder.
    read: Reader
    options: dict[str, Any]  # Of `cropfeed.build`.
    libraries: tuple[str, ...] = ()


def _in_twos(items: Any) -> Iterator[tuple[Any, Any]]:
    items = iter(items)
    return zip(items, items, strict=True)


def _share(items: Any, worker: int) -> Iterator[Any]:
    return islice(items, worker, None, CORES)


def _pack_folders(files: list[Path], folder: Path) -> None:
    for file in files:
        number, role = file.stem.split("_")
        (folder / role).mkdir(exist_ok=True)
        (folder / role / f"{number}.png").hardlink_to(file)


def _read_folders(folder: Path, worker: int) -> Iterator[Pair]:
    for path in _share(sorted((folder / "target").iterdir()), worker):
        yield [decode((folder / role / path.name).read_bytes()) for role in ROLES]


def _read_zip(folder: Path, worker: int) -> Iterator[Pair]:
    with zipfile.ZipFile(folder / "images.zip") as archive:
        for members in _share(_in_twos(archive.infolist()), worker):
            yield [decode(archive.read(member)) for member in members]


def _read_tar(folder: Path, worker: int) -> Iterator[Pair]:
    """Each worker passes through the whole archive once, and relies on partners being neighbours."""
    with tarfile.open(next(folder.glob("images.tar*"))) as archive:
        images = (decode(archive.extractfile(one).read()) for n, one in enumerate(archive) if n // 2 % CORES == worker)
        yield from _in_twos(images)


def _read_lmdb(folder: Path, worker: int) -> Iterator[Pair]:
    import lmdb

    with lmdb.open(str(folder / "images.lmdb"), readonly=True, lock=False) as database:
        for files in _share(_in_twos(database.begin(buffers=True).cursor().iternext(keys=False)), worker):
            yield list(map(decode, files))


def _pack_parquet(files: list[Path], folder: Path) -> None:
    import pyarrow.parquet

    table = pyarrow.table({role: [file.read_bytes() for file in files[n::2]] for n, role in enumerate(ROLES)})
    pyarrow.parquet.write_table(table, folder / "images.parquet", row_group_size=ROWS_PER_GROUP)


def _read_parquet(folder: Path, worker: int) -> Iterator[Pair]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(folder / "images.parquet", memory_map=True, pre_buffer=False)
    for group in _share(range(file.num_row_groups), worker):
        for cells in zip(*file.read_row_group(group, use_threads=False).columns, strict=True):
            yield [decode(np.frombuffer(cell.as_buffer(), np.uint8)) for cell in cells]


def _stacks(files: list[Path]) -> dict[str, np.ndarray]:
    return {role: np.stack([decode(file.read_bytes()) for file in files[n::2]]) for n, role in enumerate(ROLES)}


def _pack_hdf5(files: list[Path], folder: Path) -> None:
    import h5py

    with h5py.File(folder / "images.h5", "w") as file:
        file.update(_stacks(files))


def _read_hdf5(folder: Path, worker: int) -> Iterator[Pair]:
    import h5py

    with h5py.File(folder / "images.h5") as file:
        arrays = [file[role] for role in ROLES]
        for number in _share(range(len(arrays[0])), worker):
            yield [array[number] for array in arrays]


def _pack_mat(files: list[Path], folder: Path) -> None:
    import scipy.io

    scipy.io.savemat(folder / "images.mat", {role: np.moveaxis(stack, 0, 3) for role, stack in _stacks(files).items()})


def _read_mat(folder: Path, worker: int) -> Iterator[Pair]:
    import scipy.io

    arrays = scipy.io.loadmat(folder / "images.mat")
    # MATLAB's order makes each image three transposed planes.
    for pair in _share(zip(*(arrays[role].T for role in ROLES), strict=True), worker):
        yield [cv2.transpose(cv2.merge(list(planes))) for planes in pair]


def _pack_pages(files: list[Path], folder: Path) -> None:
    import tifffile

    for role, stack in _stacks(files).items():
        (folder / role).mkdir()
        tifffile.imwrite(folder / role / "stack.tif", stack, photometric="rgb")


def _read_pages(folder: Path, worker: int) -> Iterator[Pair]:
    import tifffile

    stacks = [tifffile.memmap(folder / role / "stack.tif", mode="r") for role in ROLES]
    return _share(zip(*stacks, strict=True), worker)


def _named(template: str, **options: Any) -> dict[str, Any]:
    return {role: template.replace("ROLE", role) for role in ROLES} | options


_MEMBERS = _named("{id}_ROLE.png")
KINDS = {
    "two folders": Kind(_pack_folders, _read_folders, _named("ROLE")),
    "zip": Kind(PACKERS["zip"], _read_zip, _MEMBERS),
    "tar": Kind(PACKERS["tar"], _read_tar, _MEMBERS),
    "tar.gz": Kind(PACKERS["tar.gz"], _read_tar, _MEMBERS),
    "LMDB": Kind(PACKERS["lmdb"], _read_lmdb, _named("images.lmdb/{id}_ROLE.png"), ("lmdb",)),
    "Parquet": Kind(_pack_parquet, _read_parquet, _named("ROLE"), ("pyarrow.parquet",)),
    "HDF5": Kind(_pack_hdf5, _read_hdf5, _named("ROLE", axes="NHWC"), ("h5py",)),
    ".mat": Kind(_pack_mat, _read_mat, _named("ROLE", axes="HWCN"), ("scipy.io",)),
    "TIFF pages": Kind(_pack_pages, _read_pages, _named("ROLE", pages=True), ("tifffile",)),
}
