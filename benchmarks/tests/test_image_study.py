"""The mammogram script, on drawn films."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.studies import mammograms, mias

LABEL = np.s_[20:60, 800:900]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Half discs against the chest wall, as bright as they are dense, each with a label in the far corner."""
    folder, random = tmp_path_factory.mktemp("mias"), np.random.default_rng(0)
    rows, columns = np.indices((1024, 1024))
    breast, lines = np.hypot(rows - 512, columns) < 200, []
    for index in range(36):
        density = index // 2 % 3
        pixels = (breast * (80 + 50 * density + random.integers(0, 40, breast.shape))).astype(np.uint8)
        pixels[LABEL] = 255
        Image.fromarray(pixels if index % 2 else pixels[:, ::-1]).save(folder / f"mdb{index + 1:03d}.pgm")
        lines.append(f"mdb{index + 1:03d} {'FGD'[density]} NORM")
    (folder / "Info.txt").write_text("\n".join([*lines, lines[0], ""]))
    return folder


@pytest.fixture(autouse=True)
def _fewer_candidates(monkeypatch):
    monkeypatch.setattr(mammograms, "CANDIDATES", [("large region", 7), ("small region", 9)])


@pytest.fixture(scope="module")
def study(folder):
    return mias.read_study(folder)


def test_films_face_one_way_and_lose_their_labels(study):
    assert study.patients.tolist() == np.repeat(range(18), 2).tolist()
    assert all(film.breast[128, 0] and film.pixels[10, 210] == 255 for film in study.films)
    assert all(image[10, 210] == 0 for image in mias.in_region(study.films, "labels removed", 7))
    large, small = (mias.in_region(study.films, region, 7)[0].count() for region in mias.DEEPER_THAN)
    assert study.films[0].breast.sum() > large > small > 0


def test_a_test_fold_shares_no_patient_and_its_labels_are_not_read(study):
    train, test = mammograms.folds(study.densities, study.patients, 2, 0)[0]
    assert not set(study.patients[train]) & set(study.patients[test])
    hidden = study._replace(densities=np.where(np.isin(range(36), test), "unknown", study.densities))
    images = [mias.in_region(study.films, *candidate) for candidate in mammograms.CANDIDATES]
    rest = images, mias.grey_levels(study.films), mammograms.QUICK, 0, train, test
    found = mammograms.answer_fold(study, *rest)
    assert found == mammograms.answer_fold(hidden, *rest)
    assert found[mammograms.CHOSEN]["answers"] == study.densities[test].tolist()


def test_the_script_writes_its_results_and_keeps_them(folder, tmp_path, monkeypatch):
    arguments = [str(folder), str(tmp_path), "--quick"]
    mammograms.main(arguments)
    first = (tmp_path / "mammograms.md").read_text()
    assert f"| {mammograms.CHOSEN} | 100.0% |" in first and "| region: small region |" in first
    assert np.asarray(Image.open(tmp_path / "mammograms.png")).std() > 0
    monkeypatch.delattr(mammograms, "sweep")
    mammograms.main(arguments)
    assert (tmp_path / "mammograms.md").read_text() == first
