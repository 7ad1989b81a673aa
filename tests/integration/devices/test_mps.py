"""Every method on a Mac's GPU."""

from pathlib import Path

import pytest
import torch

import conceptlight
from tests.support.helpers import fit, small_demo_data
from tests.support.pretend_gpu.fits import METHODS, on

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs a Mac's GPU"),
    pytest.mark.usefixtures("in_an_empty_folder"),
]


@pytest.mark.parametrize("method", METHODS)
def test_a_model_trained_on_mps_answers_there_as_on_the_cpu(method):
    assert fit(*METHODS[method], *on("mps"), "--run_dir=run") == 0
    images = [sample.picture.open() for sample in small_demo_data().catalog.of("test")]
    answers = (conceptlight.load(Path("run"), device=device).predict(images) for device in ("cpu", "mps"))
    assert sum(one.label != other.label for one, other in zip(*answers, strict=True)) <= 1  # a near tie
