"""The splitter and the conformal scores have code of their own for CUDA. It runs on a real and a pretend GPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from conceptlight import conformal
from splitters import MonoQPMSplitter
from splitters.clustering import projection
from tests.support.planted_concepts import planted
from tests.support.pretend_gpu import pretend


@pytest.fixture(autouse=True, params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def _cuda(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    with pretend("cuda") if request.param == "pretend" else nullcontext():
        yield


@pytest.mark.parametrize("most_in_memory", [0, 10**9])
def test_splitting_gives_the_cpus_concepts(most_in_memory, monkeypatch):
    monkeypatch.setattr(projection, "_MOST_IN_MEMORY", most_in_memory)
    inputs = planted([0, 1, 2, 0, 1, 2])
    on_gpu = MonoQPMSplitter().split(**inputs | {"codes": torch.tensor(inputs["codes"], device="cuda")})
    assert np.array_equal(on_gpu.concept_assignment, MonoQPMSplitter().split(**inputs).concept_assignment)


@pytest.mark.parametrize("score", ["thr", "aps", "raps", "aps_plain"])
def test_conformal_scores_are_the_cpus(score):
    logits, noise = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)), np.linspace(0, 0.9, 50)
    found, expected = (conformal.scores(each, score, noise) for each in (logits.cuda(), logits))
    np.testing.assert_allclose(found, expected, atol=1e-12)
