"""The model and its losses against the formulas written out, POT and autograd."""

import itertools

import numpy as np
import ot
import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from conceptlight import InputError
from conceptlight.dotcbm.interventions import intervention_curves
from conceptlight.dotcbm.losses import orthogonality_loss
from conceptlight.dotcbm.model import DOTCBM, BottleneckSettings
from conceptlight.dotcbm.priors import PATCH_PRIORS, cooccurrence_prior
from conceptlight.encoders.base import Tokens
from lightning_modules import DOTCBMModule

TABLE = torch.tensor([[1.0, 1, 0, 0, 1], [1, 0, 1, 0, 0], [0, 0, 0, 1, 0]])


def random_tokens(n_images=4, n_patches=9, width=12):
    generator = torch.Generator().manual_seed(0)
    cls, patches = (
        torch.randn(n_images, width, generator=generator),
        torch.randn(n_images, n_patches, width, generator=generator),
    )
    return Tokens(cls, patches, *torch.randn(2, n_images, n_patches, generator=generator).softmax(dim=2))


def model_with(table=TABLE, **settings):
    torch.manual_seed(0)
    model = DOTCBM(BottleneckSettings(hidden=8, **settings), 12, torch.randn(table.shape[1], 7), table).eval()
    with torch.no_grad():  # A new adapter maps everything to nearly one point.
        for layer in (*model.patch_adapter[1::3], *model.concept_adapter[1::3]):
            layer.weight.normal_()
    return model


def pot_plans_and_cosines(model, tokens):
    concepts = model.concept_adapter(model.concept_embeddings - model.concept_embeddings.mean(dim=0))
    cosines = cosine_similarity(model.patch_adapter(tokens.patches)[:, :, None], concepts, dim=3).detach().double()
    columns = normalize(model.concept_prior.double(), p=1, dim=0)
    plans = [
        ot.sinkhorn(normalize(prior.double(), p=1, dim=0), columns, 1 - each, 0.1, numItermax=20000)
        for prior, each in zip(tokens.attention, cosines, strict=True)
    ]
    return torch.stack(plans), cosines


@pytest.mark.parametrize("backend", ["conceptlight", "pot"])
def test_an_activation_is_the_plans_mean_cosine_and_a_heatmap_its_column(backend):
    model, tokens = model_with(backend=backend), random_tokens()
    plans, cosines = pot_plans_and_cosines(model, tokens)
    mean_cosines = (plans * cosines).sum(dim=1) / plans.sum(dim=1)
    output = model(tokens)
    torch.testing.assert_close(output.features.logit(), 10 * mean_cosines.float() + model.bias, atol=5e-3, rtol=0)
    torch.testing.assert_close(output.maps, normalize(plans, p=1, dim=1).mT.float(), atol=1e-3, rtol=0)
    assert output.features.logit().std(dim=0).min() > 0.1


def test_the_printed_activation_is_the_same_for_every_image():
    model, tokens = model_with(activation="printed"), random_tokens(n_patches=256)
    plans, cosines = pot_plans_and_cosines(model, tokens)
    activations = model(tokens).features
    torch.testing.assert_close(activations, (1 - (plans * (1 - cosines)).amin(dim=1)).sigmoid().float())
    assert (activations - 0.731).abs().max() < 1e-3


def test_without_transport_the_heatmap_is_grad_cam_by_autograd():
    model, tokens = model_with(transport=False, patch_prior="uniform"), random_tokens()
    layer = []
    model.patch_adapter.register_forward_hook(lambda module, inputs, output: layer.append(output))
    match = model.match(tokens)
    for concept in range(TABLE.shape[1]):
        (gradient,) = torch.autograd.grad(match.logits[:, concept].sum(), layer, retain_graph=True)
        grad_cam = (layer[0] * gradient.mean(dim=1, keepdim=True)).sum(dim=2).relu()
        torch.testing.assert_close(match.heatmaps[:, concept], normalize(grad_cam, p=1), atol=1e-4, rtol=1e-3)
    expected = 10 * cosine_similarity(layer[0].mean(dim=1)[:, None], match.concepts, dim=2) + model.bias
    torch.testing.assert_close(match.logits, expected)


@pytest.mark.parametrize("prior", PATCH_PRIORS)
def test_with_any_prior_an_image_is_answered_as_if_alone(prior):
    model, tokens = model_with(patch_prior=prior), random_tokens()
    tokens = tokens._replace(cls=30 * tokens.cls)  # Raw dot products then leave most patches no mass at all.
    together = model(tokens)
    torch.testing.assert_close(model(Tokens(*(field[2:3] for field in tokens))).logits, together.logits[2:3])
    together.logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_dot_product_priors():
    tokens = random_tokens()
    products = np.einsum("bd,bpd->bp", tokens.cls, tokens.patches)
    standard = (products - products.mean(axis=1, keepdims=True)) / products.std(axis=1, keepdims=True)
    for name, saliency in {"printed": products, "dot_product": standard}.items():
        expected = np.exp(saliency) / np.exp(saliency).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(PATCH_PRIORS[name](tokens), expected, rtol=1e-4)


def test_the_concept_prior_is_the_repaired_formula():
    table, concepts = TABLE.numpy(), range(5)
    company = [sum(table[:, i] @ table[:, j] for j in concepts) / table[:, i].sum() for i in concepts]
    weights = np.exp(-np.array(company) / (5 * 0.5))
    np.testing.assert_allclose(cooccurrence_prior(TABLE, 0.5), weights / weights.sum(), rtol=1e-5)
    assert model_with(concept_prior="uniform").concept_prior.tolist() == pytest.approx([0.2] * 5)


@pytest.mark.parametrize("temperature", [1e-4, 1.0])
def test_a_concept_that_no_class_has_gets_the_least_mass_but_some(temperature):
    prior = cooccurrence_prior(torch.cat([TABLE, torch.zeros(3, 1)], dim=1), temperature)
    assert 0 < prior[-1] == prior.min()
    assert prior.sum() == pytest.approx(1)


@pytest.mark.parametrize(("n_vectors", "power"), [(3, 2), (9, 2), (9, 1)])
def test_orthogonality_is_the_sum_over_pairs(n_vectors, power):
    tokens = random_tokens(n_patches=n_vectors, width=5)
    vectors, weights = normalize(tokens.patches, dim=2), tokens.attention
    pairs = itertools.permutations(range(n_vectors), 2)
    expected = sum(weights[:, i] * weights[:, j] * (vectors[:, i] * vectors[:, j]).sum(1) ** power for i, j in pairs)
    torch.testing.assert_close(orthogonality_loss(vectors, weights, squared=power == 2), expected.mean())


def test_the_loss_has_the_published_weights():
    model, tokens, labels = model_with(), random_tokens(), torch.tensor([0, 2, 1, 0])
    module = DOTCBMModule(model.token_width, list("abcde"), TABLE, embeddings=model.concept_embeddings, head_lr=0)
    module.model = model
    match = model.match(tokens)
    activations, truth = match.logits.double().sigmoid(), TABLE[labels]
    entropy = -(truth * activations.log() + (1 - truth) * (1 - activations).log()).mean()
    text = ((match.concepts @ match.concepts.T).square().sum() - 5) / 25
    expected = 0.8 * entropy + 0.15 * orthogonality_loss(match.patches, tokens.attention) + 0.1 * text
    torch.testing.assert_close(module.objective(tokens, labels).loss, expected.float())


def test_the_untrained_head_picks_the_nearest_row():
    table, activations = torch.rand(2, 20, 6, generator=torch.Generator().manual_seed(0))
    logits = model_with(table).head(activations).logits
    assert torch.equal(logits.argmax(dim=1), torch.cdist(activations, table).argmin(dim=1))


def test_diverged_adapters_are_reported_with_the_key_to_change():
    model = model_with()
    model.patch_adapter[1].weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match=r"Lower concepts\.lr"):
        model(random_tokens())


def test_interventions_against_correcting_one_concept_at_a_time():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (200,), generator=generator)
    truth, activations = TABLE[labels], torch.rand(200, 5, generator=generator)

    def head(each):
        return -torch.cdist(each, TABLE)

    curves = intervention_curves(head, activations, truth, labels, seed=0)
    expected, corrected = [], activations.clone()
    for concepts in [None, *np.argsort(np.abs(activations.numpy() - 0.5), axis=1).T]:
        if concepts is not None:
            corrected[range(200), concepts] = truth[range(200), concepts]
        expected.append((head(corrected).argmax(dim=1) == labels).sum().item() / 200)
    assert (curves.counts, curves.accuracy["uncertain"]) == ([0, 1, 2, 3, 4, 5], expected)
    assert curves.at("uncertain", 0.4) == expected[2]
    assert (
        curves.accuracy["random"][0] == expected[0] < curves.accuracy["random"][2] < curves.accuracy["random"][5] == 1
    )
