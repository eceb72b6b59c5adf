"""The audit leaves out no good example of an unusual dataset, and still finds the faults planted in it."""

import cv2
import numpy as np
import pytest
from making import save
from skimage import data

import cropfeed

SIDE, MARGIN = 128, 12
PHOTOS = [data.astronaut(), data.coffee(), data.chelsea(), data.immunohistochemistry()]
SCENES = [
    cv2.resize(half, (SIDE + 2 * MARGIN,) * 2, interpolation=cv2.INTER_AREA)
    for photo in PHOTOS
    for half in np.array_split(photo, 2, axis=1)
]
ALL = range(len(SCENES))


def view(number, down=0, right=0):
    """A scene, with its content moved."""
    return SCENES[number % len(SCENES)][MARGIN - down :, MARGIN - right :][:SIDE, :SIDE]


def strokes(number):
    """Every fourth mask is empty."""
    mask, rng = np.zeros((SIDE, SIDE, 3), np.uint8), np.random.default_rng(number)
    for _ in range(6 * bool(number % 4)):
        cv2.line(mask, *rng.integers(0, SIDE, (2, 2)).tolist(), (255, 255, 255), 3)
    return mask


def outlines(image):
    """A mask of the dark parts."""
    grey = cv2.GaussianBlur(image[..., 1], (0, 0), 1.5)
    return np.dstack([(grey < np.median(grey)) * np.uint8(255)] * 3)


@pytest.fixture
def audit(tmp_path):
    """Takes the images of each input and then the targets. Gives each finding's kind, examples and exclusions."""

    def audit(*roles, table=False, **options):
        for role, images in enumerate(roles):
            for number, image in enumerate(images):
                save(tmp_path / f"source/{role}/{number}.png", image)
        *inputs, target = (f"{role}/{{id}}.png" for role in range(len(roles)))
        pairing = {"input": inputs, "target": target}
        if table:
            rows = (",".join(one.format(id=number) for one in (*inputs, target)) for number in ALL)
            (tmp_path / "pairs.csv").write_text("\n".join(["input,input2,target", *rows]))
            pairing = {"pairs": tmp_path / "pairs.csv"}
        cropfeed.build("paired", tmp_path / "source", tmp_path / "out", **pairing, **options)
        findings = cropfeed.audit(tmp_path / "out")["findings"]
        return [
            (one["kind"], *([int(key[2:-4]) for key in one[name]] for name in ("keys", "exclude"))) for one in findings
        ]

    return audit


def targets(faulty):
    """If they are faulty, target 2 is shifted, and 5 shows another scene."""
    other = cv2.resize(data.rocket()[100:, 150:500], (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return [({2: view(2, 5, 0), 5: other} if faulty else {}).get(number, view(number)) for number in ALL]


PLANTED = [("mismatched", [5], [5]), ("misaligned", [2], [2])]
HOLED = [view(number) | strokes(number) for number in ALL]
MASKS = [strokes(number) for number in ALL]
STACKS = {
    "picture and mask": [HOLED, MASKS],
    "mask and picture": [MASKS, HOLED],
    "picture, mask and negative": [HOLED, MASKS, [255 - view(number) for number in ALL]],
    "picture and reference": [[view(number) for number in ALL], [view(number + 3) for number in ALL]],
    "views a pixel apart": [[view(number) for number in ALL], [view(number, 0, 1) for number in ALL]],
    "views on either side": [[view(number, 0, sign * (number % 3)) for number in ALL] for sign in (-1, 1)],
}


@pytest.mark.parametrize("stack", ["picture and mask", "views a pixel apart"])
def test_a_sound_stack_has_no_finding(audit, stack):
    assert audit(*STACKS[stack], targets(False)) == []


@pytest.mark.parametrize("stack", [name for name in STACKS if name != "picture and mask"])
def test_only_the_planted_faults_of_a_stack_are_found(audit, stack):
    assert audit(*STACKS[stack], targets(True)) == PLANTED


def test_stacked_inputs_from_a_table(audit):
    assert audit(HOLED, MASKS, targets(True), table=True) == PLANTED


def test_one_picture_with_its_mask(audit):
    assert audit(HOLED[1:2], MASKS[1:2], [view(1)]) == []


def test_one_of_two_views_is_the_wrong_file(audit):
    left, right = STACKS["views a pixel apart"]
    assert audit([view(7), *left[1:]], right, targets(False)) == [("mismatched", [0], [0])]


@pytest.mark.parametrize(("scale", "shift"), [(4, 0), (1, 2)])
def test_a_shift_that_all_share_is_one_finding_without_exclusions(audit, scale, shift):
    inputs = [view(number, 0, shift)[::scale, ::scale] for number in ALL]
    findings = audit(inputs, targets(True), scale=scale)
    assert [finding for finding in findings if finding[2]] == PLANTED
    assert len(findings) <= len(PLANTED) + 1


def test_shifts_that_vary_by_nature_leave_nothing_out(audit):
    shifts = [(1, 0), (0, -2), (-1, 1), (1, 1), (0, 0), (-2, 0), (0, 1), (11, -11)]
    findings = audit([view(number, *shifts[number]) for number in ALL], targets(False))
    assert findings == [("misaligned", [0, 1, 2, 3, 5, 6], []), ("misaligned", [7], [7])]


@pytest.mark.parametrize("make", [outlines, lambda image: 255 - image], ids=["mask", "negative"])
def test_a_target_of_another_kind(audit, make):
    inputs = [view(number) for number in ALL]
    assert audit(inputs, [make(image) for image in targets(True)]) == [("mismatched", [5], []), PLANTED[1]]


def test_empty_and_repeated_masks_are_good_targets(audit):
    findings = audit([view(number) for number in ALL], [strokes(number % 3) for number in ALL])
    assert not any(exclude for _, _, exclude in findings)
    assert len(findings) <= 1


def test_a_wrong_pairing_of_all_is_one_finding(audit):
    ((kind, numbers, exclude),) = audit([view(number + 2) for number in ALL], targets(False))
    assert (kind, exclude) == ("mismatched", [])
    assert len(numbers) > len(SCENES) / 2


def test_one_target_with_another_noise_is_no_duplicate(audit):
    grain = [np.random.default_rng(seed).integers(0, 20, (SIDE, SIDE, 3), np.uint8) for seed in (0, 1, 0)]
    assert audit([cv2.add(view(0), one) for one in grain], [view(0)] * 3) == [("duplicate", [0, 2], [2])]


def form(name):
    page = np.full((400, 300, 3), 255, np.uint8)
    for top in range(30, 360, 70):
        cv2.rectangle(page, (20, top), (130 + top // 3, top + 40), (0, 0, 0), 4)
    return cv2.putText(page, name, (30, 55), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)


def tinted(red):
    """The same luma, whatever the tint."""
    planes = cv2.cvtColor(view(0) // 2 + 64, cv2.COLOR_RGB2YCrCb)
    planes[..., 1] = red
    return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)


@pytest.mark.parametrize("pictures", [[form("Ann"), form("Joe"), form("Kim")], [tinted(100), tinted(130), tinted(160)]])
def test_pictures_that_agree_only_when_small_or_grey_are_kept(tmp_path, pictures):
    names = ["train/a.png", "train/b.png", "val/c.png", "train/copy.png"]
    for name, picture in zip(names, [*pictures, pictures[0]], strict=True):
        save(tmp_path / "source" / name, picture)
    cropfeed.build("sr", tmp_path / "source", tmp_path / "out", scale=2)
    findings = cropfeed.audit(tmp_path / "out")["findings"]
    assert [(one["kind"], one["exclude"]) for one in findings] == [("leak", []), ("duplicate", ["train/copy.png"])]
