"""The published results on Mushroom and Letter, as docs/reproductions.md gives them. They need GPUFOREST_DATA."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.studies import letter, mushroom
from sample_data import tables

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


def load_or_skip(name):
    try:
        return tables.load(name)
    except FileNotFoundError as error:
        pytest.skip(str(error))


def test_mushroom_has_no_mistake_on_ten_splits():
    load_or_skip("mushroom")
    splits = mushroom.make_splits()
    assert [(len(split.y_train), len(split.y_test)) for split in splits] == [(6500, 1624)] * 10
    predicted, shares = zip(*map(mushroom.forest, splits), strict=True)
    np.testing.assert_array_equal(predicted, [split.y_test for split in splits])
    assert mushroom.VARIABLES[np.mean(shares, axis=0).argmax()] == "odor"


def test_letter_with_the_settings_of_opencvs_sample():
    found = letter.accuracies(load_or_skip("letter"), letter.SAMPLE)
    assert np.mean(found["soft"]) >= 0.835 > np.mean(found["hard"]) >= 0.795


@pytest.mark.parametrize(
    ("script", "name", "row"),
    [(mushroom, "mushroom", "| AdaBoost |"), (letter, "letter", "| gpuforest, hard voting |")],
)
def test_the_script_prints_and_draws(script, name, row, tmp_path, capsys):
    load_or_skip(name)
    script.main(["--quick", "--charts", str(tmp_path)])
    assert row in capsys.readouterr().out
    with Image.open(tmp_path / f"{name}.png") as picture:
        assert len(picture.getcolors()) > 20
