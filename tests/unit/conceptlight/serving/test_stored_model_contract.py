"""What every `StoredModel` must satisfy, on each model of each stored format in tests/fixtures.

A new kind joins by getting a fixture: see tests/fixtures/make.py.
"""

import json
import shutil
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.special import softmax

from conceptlight import InputError, load
from conceptlight.copies.seen import TRAINED_FILE, Seen
from conceptlight.methods import REGISTRY
from conceptlight.serving import calibrations
from conceptlight.serving.model_folder import FORMAT_VERSION, read_model, write_model
from conceptlight.serving.prediction_sets import noise_of
from tests.support.hierarchies import plain_hierarchical

FIXTURES = Path(__file__).parents[3] / "fixtures"
FOLDERS = sorted(file.parent for file in FIXTURES.glob("format*/*/model.json"))
NEWEST = [folder for folder in FOLDERS if folder.parent.name == f"format{FORMAT_VERSION}"]
HEADS = {"qpm": ("monoqpm", "qpm"), "dotcbm": ("dotcbm",)}
PLAIN_SCORES = ("thr", "aps", "raps", "saps", "aps_plain")


def short(folder):
    return f"{folder.parent.name}-{folder.name}"


def kind_in(folder):
    return json.loads((folder / "model.json").read_text())["kind"]


@cache
def images():
    """The fixtures' own, and blends of them, about which a model is unsure."""
    own = [Image.open(file).convert("RGB") for file in sorted((NEWEST[0].parent / "images").iterdir())]
    return own + [Image.blend(first, second, 0.5) for place, first in enumerate(own) for second in own[:place]]


def seen_by(model):
    pixels = torch.stack([model.preprocessing(image) for image in images()])
    with torch.no_grad():
        look = model.look(pixels)
        return SimpleNamespace(pixels=pixels, logits=model.logits(look.features), **look._asdict())


@pytest.fixture(
    scope="module",
    params=[(folder, head) for folder in FOLDERS for head in HEADS[kind_in(folder)]],
    ids=lambda param: f"{short(param[0])}-{param[1]}",
)
def case(request):
    folder, head = request.param
    model = read_model(folder).as_model(head)
    return SimpleNamespace(
        folder=folder, head=head, model=model, predictor=load(folder, model=head), **vars(seen_by(model))
    )


def test_every_kind_and_every_format_has_a_fixture():
    assert set(map(kind_in, NEWEST)) == REGISTRY.keys()
    assert {folder.parent.name for folder in FOLDERS} == {f"format{n + 1}" for n in range(FORMAT_VERSION)}


def test_it_names_its_heads_and_refuses_others(case):
    assert case.model.name == case.head
    heads = read_model(case.folder).heads()
    assert heads.keys() == set(HEADS[case.model.kind])
    torch.testing.assert_close(heads[case.head](case.features), case.logits)
    with pytest.raises(InputError, match=case.head):
        case.model.as_model("absent")


def test_its_outputs_have_their_shapes(case):
    n_images, n_features = case.features.shape
    assert case.logits.shape == (n_images, len(case.model.class_names))
    assert case.maps.shape[:-2] == (n_images, n_features)
    assert case.model.calibration_features.shape == (len(case.model.calibration_labels), n_features)
    assert len(case.model.correctable()) in (0, n_features)
    assert all(each.dtype == torch.float32 and each.isfinite().all() for each in (case.logits, case.maps))
    assert len(set(case.logits.argmax(dim=1).tolist())) > 1  # Or the other tests would show little.


def test_the_terms_of_every_class_sum_to_its_logit(case):
    for features, logits in zip(case.features, case.logits.tolist(), strict=True):
        for label, logit in enumerate(logits):
            terms, constant = case.model.terms(features, label)
            assert constant + sum(term.share for term in terms) == pytest.approx(logit, abs=1e-4)
            assert [term.value for term in terms] == [features[term.feature] for term in terms]
            assert len({term.feature for term in terms}) == len(terms)


def assert_the_sentence_is_true(why, model):
    seen, not_seen = why.sentence.split(". ")
    listed = seen.removeprefix(f"{why.label}: ").split("; " if ", look" in seen else ", ") if ": " in seen else []
    assert listed == [each.phrase for each in why.concepts if each.is_own and each.presence >= 0.5][:5]
    assert not_seen.startswith("Less likely" if why.runner_up in why.prediction_set else f"Not {why.runner_up}")
    if lacked := not_seen.removesuffix(".").partition("the image lacks its ")[2]:
        (difference,) = (each for each in why.differences if each.statement == f"lacks {lacked}")
        owners = {each.name: [model.class_names[label] for label in each.classes] for each in model.concept_list()}
        for name in difference.concept.name.split(" / "):
            assert (why.runner_up in owners[name], why.label in owners[name]) == (True, False)


def test_an_explanation_adds_up_and_agrees_with_the_prediction(case):
    names, n_inactive = case.model.class_names, 0
    answers = case.predictor.predict(images(), 0.3)
    for image, logits, answer in list(zip(images(), case.logits.numpy(), answers, strict=True))[::2]:
        for versus in (None, names[logits.argmin()]):
            why = case.predictor.explain(image, 0.3, versus=versus)
            other = logits.min() if versus else np.sort(logits)[-2]
            assert (why.label, why.prediction_set) == (answer.label, answer.prediction_set)
            assert why.bias + sum(each.share for each in why.concepts) == pytest.approx(logits.max(), abs=1e-4)
            lead = sum(each.label_share - each.runner_up_share for each in why.differences)
            assert lead + why.bias - why.runner_up_bias == pytest.approx(logits.max() - other, abs=1e-4)
            n_inactive += sum(", not " in each.name or "not seen" in each.name for each in why.differences)
            assert_the_sentence_is_true(why, case.model)
    assert (n_inactive > 0) == (case.head == "monoqpm" and case.model.tuning.reach > 0)


def test_an_image_is_never_said_both_to_have_and_to_lack_a_name(tmp_path):
    folder = shutil.copytree(NEWEST[0].with_name("qpm"), tmp_path / "model")
    rows = (f"{feature},spot {feature}\n" for feature in range(read_model(folder).calibration_features.shape[1]))
    (folder / "concept_names.csv").write_text("concept,name\n" + "".join(rows))
    predictor, lacked = load(folder), set()
    for image, versus in product(images()[:3], predictor.class_names):
        why = predictor.explain(image, 0.3, versus=versus)
        reasons = [*why.concepts, *(each.concept for each in why.differences)]
        had, not_had = ({each.phrase for each in reasons if each.is_present == has} for has in (True, False))
        assert had.isdisjoint(not_had)
        lacked |= not_had
    assert any(each.startswith("this kind of spot") for each in lacked)


def test_the_concept_list_fits_the_activations_and_the_terms(case):
    concepts, activations = case.model.concept_list(), case.model.activations(case.features)
    assert activations.shape == (len(case.features), len(concepts))
    assert len({concept.name for concept in concepts}) == len(concepts)
    assert {concept.feature for concept in concepts} == set(range(case.features.shape[1]))
    for features, own, label in zip(case.features, activations, case.logits.argmax(dim=1).tolist(), strict=True):
        owned = {column: each.feature for column, each in enumerate(concepts) if label in each.classes}
        terms = case.model.terms(features, label)[0]
        assert {term.feature for term in terms if term.is_own} == set(owned.values())
        # No concept of the predicted class is switched off, so each shows its feature's value.
        assert own[list(owned)].tolist() == features[list(owned.values())].tolist()
        assert case.model.named_concepts(features, label) == {term.name: term.value for term in terms}


def test_an_image_gets_the_same_answer_in_any_batch(case):
    with torch.no_grad():
        alone = [case.model.look(pixels[None]) for pixels in case.pixels]
        logits = torch.cat([case.model.logits(look.features) for look in alone])
    torch.testing.assert_close(logits, case.logits, atol=1e-4, rtol=1e-4)
    for name in ("features", "maps", "distances")[: 3 if case.model.distance else 2]:
        found = torch.cat([getattr(look, name) for look in alone])
        torch.testing.assert_close(found, getattr(case, name), atol=1e-4, rtol=1e-4)
    together, backwards = (
        case.predictor.predict(images(), 0.3),
        case.predictor.predict(images()[::-1], 0.3, batch_size=2),
    )
    assert [(a.label, a.prediction_set) for a in together] == [(a.label, a.prediction_set) for a in backwards[::-1]]


def plain_score(model, score, features, logits, label, noise):
    """As the papers write them."""
    logits = np.asarray(logits, np.float64) / model.tuning.temperatures.get(score, 1)
    if score == "hierarchical":
        concepts = [(each.feature, each.classes) for each in model.concept_list()]
        return plain_hierarchical(concepts, model.activations(features[None])[0].tolist(), logits)[label]
    p = softmax(logits)
    likelier = p > p[label]
    aps = p[likelier].sum() + noise * p[label]
    raps = aps + 0.01 * max(likelier.sum() + 1 - 2, 0)
    saps = p.max() + 0.2 * (likelier.sum() - 1 + noise) if likelier.any() else noise * p.max()
    return {"thr": -p[label], "aps": aps, "raps": raps, "saps": saps, "aps_plain": 1 - p[p < p[label]].sum()}[score]


def test_each_of_its_scores_has_an_oracle_here(case):
    assert case.model.scores().keys() == {*PLAIN_SCORES, *["hierarchical"] * bool(case.model.hierarchy())}


@pytest.mark.parametrize("by_class", [False, True], ids=["marginal", "by_class"])
@pytest.mark.parametrize("score", [*PLAIN_SCORES, None])
@pytest.mark.filterwarnings("ignore:alpha")
def test_sets_and_p_values_follow_from_the_stored_calibration(case, score, by_class):
    options, score = {"score": score, "class_conditional": by_class}, score or case.predictor.default_score
    alpha, names, labels = 0.4, case.model.class_names, case.model.calibration_labels.numpy()
    with torch.no_grad():
        logits = case.model.logits(case.model.calibration_features)
    draws = np.random.default_rng(0).random(len(labels))
    known = zip(case.model.calibration_features, logits, labels, draws, strict=True)
    calibration = np.array([plain_score(case.model, score, *each) for each in known])

    def p_value(features, logits, pixels, label):
        own = calibration[labels == label] if by_class else calibration
        return (1 + (own >= plain_score(case.model, score, features, logits, label, noise_of(pixels))).sum()) / (
            len(own) + 1
        )

    strict, padded = (case.predictor.predict(images(), alpha, allow_empty=each, **options) for each in (True, False))
    for features, logits, pixels, answer in zip(case.features, case.logits, case.pixels, strict, strict=True):
        expected = {name: p_value(features, logits, pixels, label) for label, name in enumerate(names)}
        probabilities = dict(zip(names, softmax(logits.double().numpy() / case.model.tuning.temperature), strict=True))
        assert answer.label == max(names, key=probabilities.get)
        assert set(answer.prediction_set) == {name for name in names if expected[name] > alpha}
        assert set(answer.prediction_set) == {name for name, p in answer.p_values.items() if p > alpha}
        assert answer.p_values == pytest.approx({name: expected[name] for name in answer.p_values})
        assert answer.probabilities == pytest.approx({name: probabilities[name] for name in answer.p_values}, abs=1e-5)
    assert [each.prediction_set for each in padded] == [each.prediction_set or [each.label] for each in strict]


@pytest.mark.parametrize("folder", NEWEST, ids=short)
def test_what_is_written_again_is_the_same_model(folder, tmp_path):
    model = read_model(folder)
    write_model(tmp_path, model, Seen.read(folder / TRAINED_FILE), calibrations.seen(folder, 0))
    written, stored = ({file.name for file in each.iterdir()} for each in (tmp_path, folder))
    assert stored <= written <= stored | {"trace.json", "concept_names.csv", "part_names.csv"}
    again = read_model(tmp_path)
    torch.testing.assert_close(vars(seen_by(again)), vars(seen_by(model)), atol=0, rtol=0)
    assert (again.description(), again.concept_list()) == (model.description(), model.concept_list())
    assert load(tmp_path).predict(images(), 0.3) == load(folder).predict(images(), 0.3)
    for file in tmp_path.iterdir():
        assert file.suffix in (".json", ".csv", ".safetensors")
        if file.suffix == ".safetensors":
            assert safe_open(file, "pt").keys()


@pytest.mark.parametrize("folder", FOLDERS, ids=short)
def test_a_copy_answers_with_no_pickle_no_network_and_no_side_effect(folder, tmp_path, monkeypatch):
    copy, calls = shutil.copytree(folder, tmp_path / "copy"), []

    def forbid(target):
        def refuse(*args, **options):
            calls.append(target)  # A library may swallow the error.
            raise AssertionError(target)

        monkeypatch.setattr(target, refuse)

    for target in ("pickle.load", "pickle.loads", "pickle.Unpickler", "torch.load", "socket.getaddrinfo"):
        forbid(target)
    forbid("socket.socket.connect")
    before = torch.get_rng_state(), {file: file.read_bytes() for file in copy.iterdir()}
    (answer,) = load(copy).predict(images()[0], 0.3)
    assert answer.label in read_model(copy).class_names
    assert not calls
    assert torch.equal(torch.get_rng_state(), before[0])
    assert {file: file.read_bytes() for file in copy.iterdir()} == before[1]


def edited(**changes):
    return lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def cut(file):
    file.write_bytes(file.read_bytes()[:-50])


def without_a_weight(file):
    tensors = load_file(file)
    del tensors[next(key for key in tensors if key.endswith(".weight"))]
    save_file(tensors, file)


@pytest.mark.parametrize("folder", NEWEST, ids=short)
def test_a_broken_or_newer_model_is_refused(folder, tmp_path):
    harms = [
        ("model.json", edited(format_version=99), "version 99"),
        ("model.json", edited(class_names=["a", "b", "c"]), "damaged"),
        ("model.json", edited(preprocessing=[]), "damaged"),
        ("model.json", edited(kind="absent"), "damaged"),
        ("model.json", cut, "damaged"),
        ("model.json", Path.unlink, "no finished model"),
        ("weights.safetensors", without_a_weight, "damaged"),
        ("calibration.safetensors", Path.unlink, "damaged"),
        *[(f"{name}.safetensors", cut, "damaged") for name in ("weights", "calibration", "distance")],
    ]
    for number, (name, harm, words) in enumerate(harms):
        harm(shutil.copytree(folder, copy := tmp_path / str(number)) / name)
        with pytest.raises(InputError, match=words):
            load(copy)
