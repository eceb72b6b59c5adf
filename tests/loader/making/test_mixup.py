import numpy as np
import pytest
from oracle import EVERYTHING

import cropfeed


@pytest.mark.parametrize("form", [{}, {"dtype": "uint8"}, {"layout": "NCHW", "value_range": (-1, 1)}])
def test_one_weight_and_one_permutation_blend_the_inputs_and_the_targets_of_a_batch(x2, form):
    data, options = cropfeed.open(x2), {"crop": 24, "batch_size": 5, "epochs": 6, "outputs": EVERYTHING, **form}
    blended = 0
    for mixed, plain in zip(
        data.batches(**options, mixup=1.2, mixup_probability=0.5), data.batches(**options), strict=True
    ):
        (weight,), partners = set(mixed["info"]["mixup_weight"]), mixed["info"]["mixup_partner"]
        assert sorted(partners) == list(range(len(partners)))
        for role in ("input", "target"):
            wanted = weight * plain[role] + (1 - weight) * plain[role][partners]
            assert mixed[role].dtype == plain[role].dtype
            np.testing.assert_allclose(mixed[role], wanted, atol=0.501 if "dtype" in form else 1e-6)
        blended += weight < 1
    assert 0 < blended < 9


def test_the_weights_follow_the_beta_distribution(x2):
    batches = cropfeed.open(x2).batches(
        crop=2, batch_size=2, epochs=1000, mixup=1.2, mixup_probability=0.5, outputs="info"
    )
    weights = np.array([info["mixup_weight"][0] for info in batches])
    drawn = weights[weights < 1]
    assert len(drawn) / len(weights) == pytest.approx(0.5, abs=0.03)
    assert (drawn.mean(), drawn.var()) == pytest.approx((0.5, 1 / (4 * (2 * 1.2 + 1))), rel=0.06)


@pytest.mark.parametrize(
    ("options", "message"), [({"mixup": True}, "mixup cannot be True"), ({"mixup_probability": 0.5}, "needs mixup")]
)
def test_wrong_options_are_named(x2, options, message):
    with pytest.raises(cropfeed.Error, match=message):
        cropfeed.open(x2).batches(crop=8, batch_size=2, **options)


def test_a_named_value_is_not_taken_for_an_image(photos, tmp_path):
    cropfeed.build("sr", photos, tmp_path, scale=2, target="{target_number:d}.png")
    outputs = ("target", "target_number", "key")
    _, numbers, keys = cropfeed.open(tmp_path).batches(crop=24, batch_size=5, mixup=1.2, outputs=outputs)[0]
    assert [f"{number}.png" for number in numbers] == keys.tolist()
