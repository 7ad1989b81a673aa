"""The check against the authors' figures, on a generated checkpoint and generated birds."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from benchmarks.authors_checkpoint import figures
from conceptlight import InputError
from tests.support.authors_checkpoint import ASSIGNMENT, authors_logits, authors_state
from tests.support.helpers import write_cub

CLASSES, N_TRAIN, N_HELD_OUT = range(1, 7), 3, 12


def as_the_authors_read_it(file):
    mean, std = [0.4853, 0.4964, 0.4295], [0.2300, 0.2258, 0.2625]
    steps = [transforms.Resize((16, 16)), transforms.ToTensor(), transforms.Normalize(mean, std)]
    return transforms.Compose(steps)(Image.open(file).convert("RGB").crop((2, 3, 17, 13)))


@pytest.mark.filterwarnings("ignore:The QPM classifies only")
def test_it_evaluates_as_the_authors_do(tmp_path):
    root, state = write_cub(tmp_path, CLASSES, N_TRAIN, N_HELD_OUT, n_listed=6), authors_state()
    files = [
        root / f"CUB_200_2011/images/{c:03}.Bird_{c}/{N_TRAIN + n}.jpg" for c in CLASSES for n in range(N_HELD_OUT)
    ]
    pixels, labels = torch.stack([*map(as_the_authors_read_it, files)]), np.arange(6).repeat(N_HELD_OUT)
    features = authors_logits(state | {"linear.layer.weight": torch.eye(4)}, pixels)
    state["linear.mean"] += features.mean(dim=0) * state["linear.std"]
    torch.save(state, tmp_path / "qpm.pth")
    probabilities = authors_logits(state, pixels).double().softmax(dim=1).numpy()
    is_calibrating, is_right = np.arange(len(labels)) % N_HELD_OUT < 10, probabilities.argmax(axis=1) == labels
    calibration = probabilities[np.arange(len(labels)), labels][is_calibrating]
    p_values = ((calibration <= probabilities[:, :, None]).sum(axis=2) + 1) / (len(calibration) + 1)
    fuzziness = (p_values * (np.arange(len(ASSIGNMENT)) != labels[:, None])).sum(axis=1)[~is_calibrating].mean()

    ours, theirs = figures(tmp_path / "qpm.pth", root, image_size=16)
    assert theirs["qpm/thr_fuzziness"] == pytest.approx(fuzziness, abs=0.01)
    assert theirs["qpm/accuracy"] == pytest.approx(is_right.mean())
    assert ours["qpm/accuracy"] == pytest.approx(is_right[~is_calibrating].mean())

    with pytest.raises(InputError, match="whole dataset"):
        figures(tmp_path / "qpm.pth", write_cub(tmp_path / "part"))
