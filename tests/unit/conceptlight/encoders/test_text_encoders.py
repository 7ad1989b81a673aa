"""Different concepts get different embeddings, or a message."""

import json
from pathlib import Path

import open_clip
import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

from conceptlight import InputError, concept_sets
from conceptlight.encoders.choice import TextEncoderSettings, check_text_encoder, embed_concepts
from tests.support.tiny_encoders import write_open_clip, write_open_clip_with_few_letters, write_sentence_encoder

WING, TAIL = "翅膀", "尾巴"
IMAGE = Image.new("RGB", (32, 32), "red")


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return {
        "words": "words",
        "transformers": write_sentence_encoder(tmp_path_factory.mktemp("bert"), "mean_tokens"),
        "open_clip": write_open_clip(tmp_path_factory.mktemp("clip")),
        "open_clip with few letters": write_open_clip_with_few_letters(tmp_path_factory.mktemp("clip")),
    }


@pytest.mark.parametrize("library", ["words", "transformers", "open_clip", "open_clip with few letters"])
@pytest.mark.parametrize("start", ["a wing that is " * 200, "x-" * 600], ids=["words", "no spaces"])
def test_the_last_word_of_a_long_concept_counts(names, library, start):
    settings, texts = TextEncoderSettings(names[library]), [f"{start}red", "tail", f"{start}blue"]
    check_text_encoder(settings, texts)
    red, tail, blue = embed_concepts(settings, texts)
    assert (red - blue).norm() > 1e-3
    torch.testing.assert_close(tail, embed_concepts(settings, ["tail"])[0])


def test_a_concept_that_just_fits_is_read_whole_and_a_longer_one_in_halves(names):
    model, words = open_clip.create_model(names["open_clip"]).eval(), ["red"] * 38 + ["wing"] * 38
    fits, longer, *halves = (" ".join(some) for some in (words[:75], words, words[:38], words[38:]))
    own = model.encode_text(open_clip.tokenize([fits, *halves]))
    expected = normalize(torch.stack([own[0], own[1:].mean(dim=0)]))
    torch.testing.assert_close(embed_concepts(TextEncoderSettings(names["open_clip"]), [fits, longer]), expected)


def test_the_tokenizers_limit_holds_where_it_is_below_the_networks(tmp_path):
    name = write_sentence_encoder(tmp_path, "mean_tokens")
    config = Path(name, "tokenizer_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_max_length": 5}))
    model, tokenize = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    halves = model(**tokenize(["a b", "c d"], return_tensors="pt")).last_hidden_state
    torch.testing.assert_close(
        embed_concepts(TextEncoderSettings(name), ["a b c d"]), normalize(halves.mean(dim=(0, 1))[None])
    )


@pytest.mark.parametrize(
    ("library", "first", "second"),
    [
        ("transformers", WING, TAIL),
        ("transformers", "red \N{BIRD}", "red \N{CAT}"),
        ("transformers", "rosé wing", "rose wing"),
        ("open_clip", "Type A", "type a"),
        ("open_clip", "black &amp; white", "black & white"),
        ("open_clip with few letters", WING, TAIL),
        ("words", "plumless", "buckeroo"),  # They have one CRC-32.
    ],
)
def test_concepts_with_the_same_tokens_are_refused_by_name(names, library, first, second):
    settings = TextEncoderSettings(names[library])
    torch.testing.assert_close(*embed_concepts(settings, [first, second]))
    with pytest.raises(InputError, match=f"that differ: {first!r} = {second!r}.\nReword them"):
        check_text_encoder(settings, [first, "long tail", second])
    check_text_encoder(settings, [first, "long tail"])


@pytest.mark.parametrize("library", ["words", "open_clip"])
def test_an_encoder_that_knows_every_character_takes_any_script(names, library):
    check_text_encoder(TextEncoderSettings(names[library]), [WING, TAIL, "\N{BIRD}", "\N{CAT}", "rosé", "rose"])


def test_candidates_that_the_encoder_misreads_are_no_duplicates(names):
    misread = [WING, TAIL, f"long {WING}", "rosé", "rose"]
    stands_for = concept_sets.merge_duplicates([*misread, "red wing", "red wings"], names["transformers"], above=0.5)
    assert stands_for == {each: each for each in misread} | {"red wing": "red wing", "red wings": "red wing"}


def test_the_scorer_reads_to_the_end_and_refuses_what_it_confuses(names):
    scorer, start = concept_sets.clip_scorer(names["open_clip with few letters"]), "a wing that is " * 10
    red, blue = scorer([IMAGE], [f"{start}red", f"{start}blue"])[0]
    assert abs(red - blue) > 1e-4
    with pytest.raises(InputError, match=f"'{WING}' = '{TAIL}'.\nChoose a --scorer"):
        scorer([IMAGE], [WING, TAIL])
