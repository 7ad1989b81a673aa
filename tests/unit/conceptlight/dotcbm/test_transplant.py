import numpy as np
import pytest
from PIL import Image

from conceptlight.dotcbm.transplant import Graft, random_grafts, transplant_metrics
from conceptlight.parts.marks import Part, box_around


def at(name, x, y):
    return Part(name, box_around((x, y), (0, 0, 1, 1)), (x, y))


def test_the_donors_part_lands_on_the_hosts():
    host, donor = Image.new("RGB", (100, 50)), Image.new("RGB", (100, 50), "blue")
    donor.paste("red", (75, 35, 85, 45))
    pasted = np.asarray(Graft(0, 1, "wing", (0.3, 0.4), (0.8, 0.8)).pasted(host, donor))
    assert [pasted[20, x].tolist() for x in (30, 40, 50)] == [[255, 0, 0], [0, 0, 255], [0, 0, 0]]
    assert pasted.max(axis=2).mean() / 255 == pytest.approx(np.pi * 0.14**2, rel=0.05)


def test_grafts_join_two_classes_that_both_show_the_part():
    parts = [[at("wing", image / 40, 0.5), at("leg", 0.1, 0.1)][image % 3 == 0 :] for image in range(40)]
    labels = [image % 4 for image in range(40)]
    grafts = random_grafts(parts, labels, ["wing", "tail", None], 30, seed=0)
    assert len(grafts) > 25
    for host, donor, part, target, source in grafts:
        assert labels[host] != labels[donor]
        assert (part, target, source) == ("wing", parts[host][0].point, parts[donor][0].point)
    assert random_grafts(parts, [0] * 40, ["wing"], 30, seed=0) == []


@pytest.mark.parametrize(
    ("after", "expected"), [([0, 1, 1, 1, 1], (1, 1)), ([1, 1, 1, 1, 1], (0, 1)), ([0, 0, 0, 0, 0], (1, 0))]
)
def test_only_concepts_that_differ_and_were_right_count(after, expected):
    about = ["wing", "wing", "back", "head", "wing"]  # The back is too near, and the last is wrong on the host.
    truth, before = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 0, 0]], bool), np.array([[1, 1, 1, 1, 0]] * 2, bool)
    parts = [[at("wing", 0.5, 0.5), at("back", 0.5, 0.3), at("head", 0.1, 0.1)]] * 2
    grafts = [Graft(0, 1, "wing", (0.5, 0.5), (0.5, 0.5))] * 20
    found = transplant_metrics(grafts, before, np.array([after] * 20, bool), truth, parts, about)
    assert (found["transplant_follows"], found["transplant_stays"]) == expected
    assert transplant_metrics(grafts[:3], before, np.array([after] * 3, bool), truth, parts, about) == {}
