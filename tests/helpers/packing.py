"""Packs a folder of images into each kind of container, as the programs that people use do."""

import io
import tarfile
import zipfile

import numpy as np

import cropfeed

TAR_MODES = {".tar": "w", ".tar.gz": "w:gz", ".tar.bz2": "w:bz2", ".tar.xz": "w:xz"}


def contents_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pack(path, members, method=zipfile.ZIP_DEFLATED):
    """Writes a zip file, a tar file or an LMDB, by the suffix. `members` are names with their bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    members = members.items() if isinstance(members, dict) else members
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in members:
                archive.writestr(name, content)
    elif path.suffix == ".lmdb":
        import lmdb

        with lmdb.open(str(path), map_size=1 << 40) as database, database.begin(write=True) as transaction:
            for name, content in members:
                transaction.put(name.removesuffix(".png").encode(), content)
    else:
        with tarfile.open(path, TAR_MODES["".join(path.suffixes)]) as archive:
            for name, content in members:
                entry = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return path


def write_parquet(path, columns, rows_in_a_group=2):
    """Stores lists of encoded images as the Hub does, beside a column of labels."""
    import pyarrow
    from pyarrow import parquet

    kind = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
    table = {
        name: pyarrow.array([{"bytes": cell, "path": "a.png"} for cell in cells], kind)
        for name, cells in columns.items()
    }
    table["label"] = range(len(next(iter(columns.values()))))
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.table(table), path, row_group_size=rows_in_a_group)
    return path


def write_arrays(path, arrays, matlab=None):
    """`matlab` is the version of a .mat file. 7.3 is HDF5 with the axes reversed, behind a header of 512 bytes."""
    import h5py
    from scipy.io import savemat

    path.parent.mkdir(parents=True, exist_ok=True)
    if matlab == 5:
        savemat(path, arrays, do_compression=True)
        return path
    with h5py.File(path, "w", userblock_size=512 if matlab else None) as file:
        for name, array in arrays.items():
            dataset = file.create_dataset(name, data=array.T if matlab else array, compression="gzip")
            if matlab:
                dataset.attrs["MATLAB_class"] = np.bytes_(array.dtype.name)
    if matlab:
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def stored_images(out, split="train"):
    """The images of each example, by its key."""
    data = cropfeed.open(out, split)
    return dict(zip(data.keys, data, strict=True))
