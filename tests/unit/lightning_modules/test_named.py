import numpy as np
import pytest
import torch

from conceptlight.parts.features import PartFeatures, PartsShape
from lightning_modules.named import NamedQPMModule
from lightning_modules.settings import FinetuneSettings


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_under_its_best_line_the_anchor_costs_1_less_the_squared_correlation_with_the_feature_at_birth(temperature):
    torch.manual_seed(0)
    backbone, vectors = PartFeatures.blank(PartsShape(2, 2, 5, 0, 3, False), 7, (2, 2)), torch.randn(60, 2, 5)
    selected, anchors = torch.tensor([4, 0, 2]), torch.tensor([3.0, 0.0, 1.0])
    born = backbone(vectors, selected).detach().flatten(1)
    deviation, mean = torch.std_mean(born, dim=0, correction=0)
    head = {"selected": selected, "assignment": torch.eye(3), "feature_mean": mean, "feature_std": deviation}
    module = NamedQPMModule(backbone, head, FinetuneSettings(dropout=0, temperature=temperature), anchors)
    module.requires_grad_(False)

    def cost():
        weight, value = module.further_terms(vectors, module.model(vectors), None)["anchor"]
        return weight * value.item()

    assert cost() == pytest.approx(0, abs=1e-9)
    backbone.last.weight += 0.2 * torch.randn_like(backbone.last.weight)
    pairs = list(zip(module.plain_features(module.model(vectors)).T, ((born - mean) / deviation).T, strict=True))
    slopes, offsets = torch.tensor(np.array([np.polyfit(*pair, deg=1) for pair in pairs])).T
    module.log_slope.copy_(slopes.log())
    module.offset.copy_(offsets)
    left = torch.tensor([1 - np.corrcoef(*pair)[0, 1] ** 2 for pair in pairs])
    assert left.min() > 0.05
    assert cost() == pytest.approx((anchors * left).mean().item(), rel=1e-4)
