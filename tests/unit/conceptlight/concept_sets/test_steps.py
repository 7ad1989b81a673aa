"""Each step that builds a concept set, alone and against an oracle."""

import json
import re
import shutil
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import integrate, stats
from sklearn.metrics import mutual_info_score, roc_auc_score

from conceptlight import InputError, concept_sets
from conceptlight.concept_sets.class_names import read_classes
from conceptlight.concept_sets.local import LocalModel
from conceptlight.concept_sets.messages import Reply
from conceptlight.concept_sets.prompts import single_question
from conceptlight.concept_sets.questions import relative_answers
from conceptlight.concept_sets.replies import read_list, read_numbered_answers, read_yes_or_no
from conceptlight_cli import main
from tests.support.helpers import CHECKOUT, write_image
from tests.support.llm_server import ANIMALS, CLASSES, has, serving
from tests.support.tiny_encoders import WORDS, write_chat_model, write_open_clip, write_sentence_encoder

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.mark.parametrize(
    ("text", "is_cut_off", "answer"),
    [
        *[(text, False, 1) for text in ("yes", " YES.", '"Yes"', "Answer: yes", "<think>no</think>\nYes", "Yes - red")],
        *[(text, False, 0) for text in ("no", "No, it does not.", "The answer is no.")],
        ("Yes, the robin usually h", True, 1),
        *[(text, True, None) for text in ("No", "<think>yes", "")],
        *[
            (text, False, None)
            for text in (
                *("", "Not sure", "No idea", "Nothing", "yes/no", "Yes and no", "No, wait, yes.", "Yesterday", "N/A"),
                *("Yes, but only males.", "I cannot say yes or no.", "Yes, it does not.", "No, I don't know.", "yes?"),
                *("No, I cannot determine that.", "No, I can't answer.", "No, there is not enough information."),
            )
        ],
    ],
)
def test_only_a_plain_yes_or_no_counts(text, is_cut_off, answer):
    assert read_yes_or_no(Reply(text, is_cut_off)) == answer


def test_a_batch_counts_only_if_each_number_has_its_answer():
    assert read_numbered_answers(Reply('Here:\n2) **No**\n1. "no spots": yes\n3: Yes.'), 3) == [1, 0, 1]
    for text in (
        "1. yes\n3. no",
        "1. yes\n2. maybe\n3. no",
        "1. yes\n2. no\n2. no",
        "yes\nno\nno",
        "1. yes\n2. Not sure: no\n3. no",
        "1. yes\n2. males: yes, females: no\n3. no",
        "1. no\n2. no\n3. no\n4. no",
    ):
        assert read_numbered_answers(Reply(text), 3) is None
    assert read_numbered_answers(Reply("1. yes\n2. no", is_cut_off=True), 2) is None


def test_a_list_that_is_cut_off_counts_only_if_it_is_long_enough():
    reply = Reply("- red head\n- long tail\n- red head\n- bl", is_cut_off=True)
    assert [read_list(reply, most) for most in (1, 3, 4)] == [["red head"], ["red head", "long tail"], None]


@pytest.mark.parametrize(
    "content",
    [
        b"001.Crow\nBlue jay, young\n",
        b'\xef\xbb\xbfclass\r\n001.Crow,\r\n\r\n"Blue jay, young",\r\n',
        " 001.Crow \rBlue jay, young".encode("utf-16"),
    ],
)
def test_a_list_of_classes_is_read_as_people_save_it(content):
    (path := Path("classes.txt")).write_bytes(content)
    assert read_classes(path) == ["001.Crow", "Blue jay, young"]


def test_an_index_before_each_class_is_left_out_but_a_number_in_its_name_is_not():
    for text, names in {
        "1 001.Crow\n2 002.Jay": ["001.Crow", "002.Jay"],
        "1 star\n2 star": ["1 star", "2 star"],
    }.items():
        (path := Path("classes.txt")).write_text(text)
        assert read_classes(path) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [("crow", "fewer than two"), ("crow\njay\ncrow", "more than once: 'crow'"), ("a\tb\nc\td", "several columns")],
)
def test_a_bad_list_of_classes_is_refused(text, message):
    (path := Path("classes.txt")).write_text(text)
    with pytest.raises(InputError, match=message):
        read_classes(path)


@pytest.mark.parametrize(
    "text",
    [
        '"fast" dog , wet\timg/1.jpg\na cat\thttp://localhost/2\n',
        'img/1.jpg\t"""fast"" dog , wet"\r\n\r\nhttp://localhost/2\ta cat',
        'Captions\n\nid;Image path;Caption\n7;img\\1.jpg;"""fast"" dog\n, wet"\n8;;a cat\n9;img/3.jpg;\n',
        'filepath,title\nimg/1.jpg,"""fast"" dog , wet"\nfilepath,title\n,a cat\n',
    ],
)
def test_captions_are_read_in_each_layout(text, tmp_path):
    (tmp_path / "captions.csv").write_text(text, newline="")
    expected = [('"fast" dog , wet', tmp_path / "img/1.jpg"), ("a cat", None)]
    assert concept_sets.read_captions(tmp_path / "captions.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("caption,image\na dog, wet,1.jpg", "line 2 .*2 cells"),
        ("a cat\t1.jpg\na dog\nthat is wet\t2.jpg", "line 2 .*2 cells"),
        ('caption,image\n"a dog,1.jpg\na cat,2.jpg', "quote is out of place"),
        ("caption,image\n", "no caption"),
    ],
)
def test_a_bad_caption_file_is_refused(text, message):
    Path("captions.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        concept_sets.read_captions("captions.csv")


def test_every_caption_is_as_likely_to_be_drawn():
    Path("captions.csv").write_text("caption\n" + "\n".join("abcdefgh"))
    drawn = Counter(each.text for seed in range(400) for each in concept_sets.read_captions("captions.csv", 2, seed))
    assert len(drawn) == 8
    assert stats.chisquare(list(drawn.values())).pvalue > 0.01


def test_duplicates_are_those_above_the_cosine_to_a_kept_concept():
    degrees = {"a": 0, "b": 25, "c": 27, "d": 50, "e": 15, "f": 180}  # A cosine of 0.9 is 25.8 degrees.

    def embed(texts):
        angles = np.radians([degrees[text] for text in texts])
        return torch.tensor(np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.arange(1, 7)[:, None])

    assert "".join(concept_sets.merge_duplicates([*degrees, "B "], embed).values()) == "aacccfa"


def test_duplicates_are_found_with_either_librarys_encoder(tmp_path):
    for name in (write_sentence_encoder(tmp_path / "bert", "mean_tokens"), write_open_clip(tmp_path / "clip")):
        merged = concept_sets.merge_duplicates(["red", "long tail", "Red"], name, above=0.9999)
        assert merged == {"red": "red", "long tail": "long tail", "Red": "red"}


def planted_scores(separations, seed):
    """A scorer whose similarity is unit noise, plus the concept's separation where the image has the concept."""
    rng = np.random.default_rng(seed)
    answers = rng.random((200, len(separations))) < 0.4
    similarity = rng.normal(size=answers.shape) + answers * separations
    images = [Image.new("RGB", (number + 1, 1)) for number in range(200)]

    def scorer(some, concepts):
        return similarity[[image.width - 1 for image in some]]

    return concept_sets.mutual_information(images, ["any"] * len(separations), answers, scorer, seed)


@pytest.mark.parametrize(("separation", "least_auc"), [(1, 0.8), (2, 0.99), (3, 1)])
def test_step_4_ranks_planted_concepts_above_the_others(separation, least_auc):
    is_planted = np.arange(40) % 4 == 3
    runs = [planted_scores(is_planted * separation, seed) for seed in range(10)]
    auc = np.mean([roc_auc_score(is_planted, scores) for scores in runs])
    on_top = np.mean([is_planted[np.argsort(-scores)[:10]].mean() for scores in runs])

    def density(x):
        return (stats.norm.pdf(x) + stats.norm.pdf(x - separation)) / 2

    true_information = integrate.quad(lambda x: -density(x) * np.log(density(x)), -10, 15)[0] - stats.norm.entropy()
    estimate = np.mean(runs, axis=0)[is_planted].mean()
    print(
        f"\nseparation {separation}: AUC {auc:.3f}, top 10 {on_top:.2f}, nats {estimate:.3f} of {true_information:.3f}"
    )
    assert auc >= least_auc
    assert estimate == pytest.approx(true_information, abs=0.03)


def test_step_4_draws_30_a_side_and_no_image_without_an_answer():
    images, seen = [Image.new("RGB", (number + 1, 1)) for number in range(150)], []
    answers = np.array([[1, 1]] * 50 + [[0, 1]] * 50 + [[np.nan, np.nan]] * 50)

    def scorer(some, concepts):
        seen.extend(image.width - 1 for image in some)
        return np.array([[image.width + 100 * (image.width > 50)] * 2 for image in some])

    scores = concept_sets.mutual_information(images, ["divides", "all have it"], answers, scorer)
    assert np.bincount(np.array(seen) // 50).tolist() == [30, 30]
    assert scores == pytest.approx([np.log(2), 0], abs=0.02)
    with pytest.raises(InputError, match="scorer's output holds NaN"):
        concept_sets.mutual_information(images, ["a", "b"], answers, lambda *inputs: scorer(*inputs) * np.nan)


def test_the_open_clip_scorer_is_that_librarys_cosine_and_never_random(tmp_path):
    import open_clip

    name, texts = write_open_clip(tmp_path / "clip"), ["red wings", "long tail"]
    for label in range(3):
        write_image(tmp_path / f"{label}.png", label)
    images = [Image.open(tmp_path / f"{label}.png") for label in range(3)]
    model, transform = open_clip.create_model_from_pretrained(name)
    with torch.no_grad():
        pictures = model.eval().encode_image(torch.stack(list(map(transform, images))))
        expected = torch.cosine_similarity(pictures[:, None], model.encode_text(open_clip.tokenize(texts)), dim=2)
    scorer = concept_sets.clip_scorer(name)
    torch.testing.assert_close(scorer(images, texts), expected)
    torch.testing.assert_close(scorer(images, texts[::-1]), expected.flip(1))
    (tmp_path / "clip/open_clip_model.safetensors").write_text("damaged")
    for broken in (name, "ViT-B-32"):
        with pytest.raises(InputError, match="Cannot load the scorer"):
            concept_sets.clip_scorer(broken)


def test_division_is_the_information_between_the_answer_and_the_class():
    answers = np.random.default_rng(0).random((9, 12)) < np.linspace(0, 1, 12)
    expected = [mutual_info_score(range(9), column) for column in answers.T]
    assert concept_sets.division_scores(answers) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_the_selection_is_the_best_that_covers_every_class(seed):
    rng = np.random.default_rng(seed)
    scores, answers = rng.random(10), rng.random((7, 10)) < 0.25
    coverable = answers[answers.any(axis=1)]
    covers = [list(some) for some in combinations(range(10), 3) if coverable[:, some].any(axis=1).all()]
    if covers:
        best = max(covers, key=lambda some: scores[some].sum())
        chosen = concept_sets.select_concepts(list("abcdefg"), scores, answers, 3)
        assert chosen.tolist() == sorted(best, key=lambda index: -scores[index])
    else:
        with pytest.raises(InputError, match="Raise size"):
            concept_sets.select_concepts(list("abcdefg"), scores, answers, 3)


def test_the_selection_warns_of_what_it_cannot_do(caplog):
    answers = np.array([[1, 0, 0], [1, 0, 1], [0, 0, 0]])
    concept_sets.select_concepts(["a", "b", "c"], np.array([3, 2, 1]), answers, 2)
    assert "yes for 'c'" in caplog.text
    assert "'a' = 'b'. Raise size" in caplog.text
    assert len(concept_sets.select_concepts(["a", "b", "c"], np.array([3, 2, 1]), answers)) == 3
    assert re.search("3 candidates.* 6 ", caplog.text)


def test_relative_answers_see_through_a_leaning_for_each_class_and_concept():
    rng, truth = np.random.default_rng(0), np.add.outer(range(6), range(8)) % 2
    odds = truth - 6 + rng.normal(size=(6, 1)) + rng.normal(size=8)
    probabilities = 1 / (1 + np.exp(-odds))
    assert (probabilities < 0.5).all()
    probabilities[0, 0] = np.nan
    np.testing.assert_equal(relative_answers(probabilities), np.where(np.isnan(probabilities), np.nan, truth))


@pytest.mark.parametrize(("place", "per_request"), [(0, 1), (2, 10)])
def test_one_class_that_the_model_declines_does_not_stop_the_others(place, per_request):
    classes, concepts = list(ANIMALS)[:3], [f"trait {number}" for number in range(10)]

    class Declining:
        def send(self, requests, deliver):
            for index, request in enumerate(requests):
                answer = "yes" if request.is_yes_or_no else "".join(f"{n}. yes\n" for n in range(1, 11))
                deliver(index, Reply("I would rather not say." if "Zorb" in request.turns[-1] else answer))

    classes[place], model = "Zorb", concept_sets.LanguageModel("any", progress=False)
    model._backend = Declining()
    answers = concept_sets.ask_classes(model, classes, concepts, per_request)
    assert np.isnan(answers).all(axis=1).tolist() == [row == place for row in range(3)]
    assert len(model.unanswered) == 10


def test_the_manuals_example_runs(monkeypatch):
    page = (CHECKOUT / "docs/how-to/train-dotcbm.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("captions.csv").write_text("caption\na robin on a fence\n")
    monkeypatch.setattr("conceptlight.encoders.choice.TextEncoderSettings.name", "words")
    with serving() as server:
        exec(example, names := {"url": server.url, "name": "mock", "classes": CLASSES})
    header, *rows = (line.split(",") for line in Path("concepts.csv").read_text().splitlines())
    assert names["objects"] == ["fence", "robin"]
    assert [row[1:] for row in rows] == [[str(int(has(animal, each))) for each in header[1:]] for animal in ANIMALS]
    reference = (CHECKOUT / "docs/reference/python.md").read_text()
    assert [name for name in concept_sets.__all__ if f"`{name}(" not in reference] == []


def test_a_local_models_answer_is_its_tokens_probability(tmp_path):
    import transformers

    name, classes, concepts = write_chat_model(tmp_path / "chat"), ["crow", "Blue jay"], ["red", "tail", "red wings"]
    network = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenize = transformers.AutoTokenizer.from_pretrained(name)

    def plainly(subject, concept):
        tokens = tokenize(single_question("class", subject, concept) + " <end>", return_tensors="pt")["input_ids"]
        shares = network(tokens).logits[0, -1].softmax(dim=0).tolist()
        return sum(shares[3:5]) / sum(shares[3:7])

    answers = concept_sets.ask_classes(concept_sets.LanguageModel(name, cache="cache"), classes, concepts)
    np.testing.assert_allclose(
        answers, [[plainly(each, concept) for concept in concepts] for each in classes], atol=1e-5
    )
    assert len(np.unique(answers.round(4))) == 6
    shutil.rmtree(name)  # The cache is enough.
    assert (
        concept_sets.ask_classes(concept_sets.LanguageModel(name, cache="cache"), classes, concepts) == answers
    ).all()


def test_a_local_model_that_would_say_something_else_has_not_answered(tmp_path, caplog):
    model = concept_sets.LanguageModel(write_chat_model(tmp_path / "chat", [*WORDS, *map(str, range(500))]))
    assert np.isnan(concept_sets.ask_classes(model, ["crow"], ["red"])).all()
    assert list(model.unanswered) == ["'red' for 'crow'"]
    assert "no usable reply" in caplog.text


def test_a_local_model_writes_in_a_batch_what_it_writes_alone(tmp_path):
    from conceptlight.concept_sets.messages import Request
    from conceptlight.concept_sets.settings import ModelSettings

    name, replies = write_chat_model(tmp_path / "chat"), {1: {}, 4: {}}
    requests = [Request((text,), 6) for text in ("crow", "Blue jay red tail", "wings wings", "red <end> tail")]
    for batch_size, own in replies.items():
        model = LocalModel(ModelSettings(name, concurrency=batch_size))
        model.send(requests, own.__setitem__)
    assert replies[1] == replies[4]
    assert len({reply.text for reply in replies[1].values()}) > 1
    assert model._encode(requests[3]).count(WORDS.index("<end>")) == 1


def test_a_local_model_with_missing_weights_or_no_chat_template_is_refused(tmp_path):
    name = write_chat_model(folder := tmp_path / "chat")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="its weights lack"):
        concept_sets.ask_classes(concept_sets.LanguageModel(name), ["crow"], ["red"])
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="no chat template"):
        concept_sets.ask_classes(concept_sets.LanguageModel(name), ["crow"], ["red"])


def test_a_local_model_that_leans_one_way_is_read_relatively_with_a_warning(tmp_path, monkeypatch, capsys):
    Path("classes.txt").write_text("crow\nBlue jay")
    monkeypatch.setattr(
        LocalModel, "_write", lambda self, prompts, room: [Reply("- red\n- tail\n- wings")] * len(prompts)
    )
    name = write_chat_model(tmp_path / "chat", [*WORDS, "YES"])
    monkeypatch.setattr(LocalModel, "_tokens_of", lambda self, word: [3] if word == "yes" else list(range(4, 15)))
    arguments = ["concepts", "--classes=classes.txt", "--out=out", f"--llm.model={name}", "--text_encoder.name=words"]
    for more, warning, has_a_yes in (
        ([], "likelier than usual", True),
        (["--relative=false"], "end up identical", False),
    ):
        assert main([*arguments, *more]) == 0
        assert warning in capsys.readouterr().err
        assert ("1" in Path("out/concepts.csv").read_text()) == has_a_yes
        assert json.loads(Path("out/concepts.record.json").read_text())["settings"]["relative"] == has_a_yes


@pytest.mark.slow
def test_a_real_model_writes_a_table():
    Path("classes.txt").write_text("\n".join(CLASSES))
    assert (
        main(["concepts", "--classes=classes.txt", "--out=out", "--llm.model=HuggingFaceTB/SmolLM2-135M-Instruct"]) == 0
    )
    header, *rows = Path("out/concepts.csv").read_text().splitlines()
    assert re.search("beak|bill|tail|wing|feathers", header)
    assert len({row.partition(",")[2] for row in rows}) == 4
