"""Finds the files that contenders read."""

import os
from pathlib import Path

FOLDERS = ("photos", "small", "quads", "pairs")
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png"}


def list_images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)


def find_folders(corpus: Path) -> dict[str, Path]:
    """The standard folders that `corpus` has. Any other folder of images stands in for the two unpaired ones."""
    found = {name: corpus / name for name in FOLDERS if (corpus / name).is_dir()}
    return found or {"photos": corpus, "small": corpus}


def link_images(images: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        os.symlink(image, folder / f"{number:06d}{image.suffix}")


def link_ten_times(images: list[Path], folder: Path) -> None:
    for copy in range(10):
        link_images(images, folder / str(copy))


def warm_page_cache(folder: Path) -> None:
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
