import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score

from conceptlight.dotcbm.keypoints import fit_part_finder, keypoint_loss
from conceptlight.dotcbm.localization import Case, LocalizationSettings, boxes, cases_of, localization_metrics, peaks
from conceptlight.parts.marks import Part, box_around

GRID = (6, 10)


def hot_at(row, column):
    heatmap = torch.zeros(GRID)
    heatmap[row, column] = 1
    return heatmap


@pytest.mark.parametrize(("rule", "level"), [("peak", 0.6), ("peak", 0.9), ("top", 0.6), ("top", 0.1)])
def test_a_box_encloses_the_hot_pixels_of_the_enlarged_heatmap(rule, level):
    heatmaps = torch.rand(30, *GRID, generator=torch.Generator().manual_seed(0)) ** 12
    heatmaps += torch.linspace(0, 0.2, GRID[1]) * torch.linspace(0, 1, GRID[0])[:, None]
    for heatmap, box in zip(heatmaps, boxes(heatmaps, LocalizationSettings(rule, level)), strict=True):
        fine = np.asarray(Image.fromarray(heatmap.numpy()).resize((40, 24), Image.Resampling.BILINEAR))
        least = level * fine.max() if rule == "peak" else np.sort(fine, axis=None)[-round(level * fine.size)]
        rows, columns = np.nonzero(fine >= least - 1e-7)
        expected = [columns.min() / 40, rows.min() / 24, (columns.max() + 1) / 40, (rows.max() + 1) / 24]
        assert box.tolist() == pytest.approx(expected, abs=1e-6)


def test_a_case_needs_a_present_concept_and_a_visible_part_and_takes_the_nearer_of_two():
    heatmaps = torch.stack([hot_at(1, 7)] * 6)
    assert peaks(heatmaps)[0].tolist() == [0.75, 0.25]
    anywhere = (0.0, 0.0, 1.0, 1.0)
    parts = [
        Part("wing", (0.0, 0.5, 0.2, 0.9), (0.1, 0.7)),
        Part("wing", (0.7, 1 / 6, 0.9, 2 / 6), (0.85, 0.35)),  # 0.141 from the peak
        Part("eye", anywhere, (0.86, 0.36)),  # 0.156
        Part("body", (0.7, 0.0, 1.0, 1.0)),
    ]
    about = ["wing", "eye", "body", "wing", "tail", None]
    cases = cases_of(3, heatmaps, np.array([1, 1, 1, 0, 1, 1], bool), about, parts, LocalizationSettings())
    assert [case[:3] for case in cases] == [(3, 0, True), (3, 1, False), (3, 2, True)]
    assert [case.iou for case in cases] == pytest.approx([0.5, 1 / 60, 1 / 18])


def test_the_scores_against_scikit_learn():
    rng = np.random.default_rng(0)
    about = ["wing", "wing", "tail", None]
    activations = rng.random((80, 4)).round(1)  # with ties
    is_case, hits, ious = rng.random((80, 3)) < [0.5, 0.3, 0.1], rng.random((80, 3)) < 0.4, rng.random((80, 3))
    cases = [Case(i, j, hits[i, j], ious[i, j], 0) for i, j in zip(*np.nonzero(is_case), strict=True)]
    right = is_case & (ious >= 0.5)
    # scikit-learn counts recall among the right boxes, and detection among all the parts that there were to find.
    aps = [
        average_precision_score(right[:, j], activations[:, j]) * right[:, j].sum() / is_case[:, j].sum()
        for j in range(3)
    ]
    wing, tail = is_case & [True, True, False], is_case & [False, False, True]
    assert localization_metrics(cases, activations, about) == pytest.approx(
        {
            "pointing": hits[is_case].mean(),
            "pointing_wing": hits[wing].mean(),
            "pointing_tail": hits[tail].mean(),
            "miou": (ious[wing].mean() + ious[tail].mean()) / 2,
            "miou_wing": ious[wing].mean(),
            "miou_tail": ious[tail].mean(),
            "map": (np.mean(aps[:2]) + aps[2]) / 2,
            "map_wing": np.mean(aps[:2]),
            "map_tail": aps[2],
        }
    )
    assert localization_metrics([], activations, about) == {}


def planted_parts(n_images, seed):
    """Noise, in which one patch carries the beak's direction and, in every other image, one the tail's."""
    rng = np.random.default_rng(seed)
    patches, places, parts = rng.normal(size=(n_images, *GRID, 16)), [], []
    for image in range(n_images):
        places.append(rng.choice(60, 2, replace=False))
        parts.append([])
        for direction, name in enumerate(["beak", "tail"][: 1 + image % 2]):
            row, column = divmod(int(places[-1][direction]), GRID[1])
            patches[image, row, column, direction] += 20
            point = ((column + 0.5) / GRID[1], (row + 0.5) / GRID[0])
            parts[-1].append(Part(name, box_around(point, (0, 0, 1, 1)), point))
    return torch.tensor(patches).float().flatten(1, 2), parts, torch.tensor(np.array(places))


@pytest.fixture(scope="module")
def finder():
    patches, parts, _ = planted_parts(20, seed=0)
    return fit_part_finder(patches, parts, ["tail", None, "beak", "leg"], GRID, prior_share=0.75)


def test_the_finder_sees_planted_parts_in_new_images(finder):
    patches, _, truth = planted_parts(40, seed=1)
    places = finder(patches)
    assert (places[:, 2].argmax(dim=1) == truth[:, 0]).float().mean() >= 0.9
    assert (places[1::2, 0].argmax(dim=1) == truth[1::2, 1]).float().mean() >= 0.9
    assert not places[:, [1, 3]].any()
    in_sight = places.sum(dim=2).mean(dim=0)
    assert (in_sight[0].item(), in_sight[2].item()) == pytest.approx((0.5, 1), abs=0.1)


def test_the_guided_prior_and_the_keypoint_loss_are_the_formulas(finder):
    places = finder(planted_parts(3, seed=1)[0])
    prior, *heatmaps = torch.randn(5, 3, 60, generator=torch.Generator().manual_seed(0)).softmax(dim=2)
    demand = places[:, 0] + places[:, 2]
    torch.testing.assert_close(finder.guided(prior, places), 0.25 * prior + 0.75 * demand / demand.sum(1, keepdim=True))
    entropies = [-(places[image, j] * heatmaps[j][image].log()).sum() for image in range(3) for j in (0, 2)]
    torch.testing.assert_close(keypoint_loss(torch.stack(heatmaps, dim=1), places), torch.stack(entropies).mean())
