"""Draws the picture in docs/degradations.md: one crop of a photograph that scikit-image ships, after each step.

Usage: python examples/degradation_pictures.py PICTURE.png
"""

import sys
import tempfile
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont

import cropfeed
from cropfeed import Blur, GaussianNoise, Jpeg, PoissonNoise, RealESRGAN, Resize, Sharpen, Subsample

STEPS = {
    "target": (),
    "Blur(2)": Blur(2),
    "Blur((0.3, 5), anisotropic=True)": Blur((0.3, 5), anisotropic=True),
    "Blur, generalised": Blur(2, kind="generalised", beta=0.5),
    "Blur, sinc": Blur(kind="sinc", cutoff=0.8),
    "Sharpen(2)": Sharpen(2),
    "Resize()": Resize(),
    "Resize, area": Resize(method="area"),
    "Resize, bilinear": Resize(method="bilinear"),
    "Resize, bicubic": Resize(method="bicubic"),
    "Subsample()": Subsample(),
    "GaussianNoise(25)": GaussianNoise(25),
    "GaussianNoise(25, grey=True)": GaussianNoise(25, grey=True),
    "PoissonNoise(30)": PoissonNoise(30),
    "Jpeg(10)": Jpeg(10),
    "RealESRGAN()": RealESRGAN(),
}
SIDE, COLUMNS, CELL = 192, 4, (202, 220)


def main(path: str) -> None:
    sheet = Image.new("RGB", (COLUMNS * CELL[0], len(STEPS) // COLUMNS * CELL[1]), "white")
    with tempfile.TemporaryDirectory() as folder:
        face = cropfeed.read_image(str(files("skimage.data") / "astronaut.png"))[:240, 105:345]
        cropfeed.write_image(f"{folder}/face.png", face)
        cropfeed.build("sr", f"{folder}/face.png", f"{folder}/data", scale=4)
        for number, (label, steps) in enumerate(STEPS.items()):
            options = {"degrade": steps} if steps else {"outputs": "target"}
            (image,) = cropfeed.open(f"{folder}/data").eval_batches(
                **{"outputs": "input"} | options, crop=SIDE, dtype="uint8"
            )[0]
            left, top = number % COLUMNS * CELL[0] + 5, number // COLUMNS * CELL[1] + 5
            sheet.paste(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.NEAREST), (left, top))
            ImageDraw.Draw(sheet).text((left, top + SIDE + 3), label, "black", ImageFont.load_default(12))
    sheet.save(path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
