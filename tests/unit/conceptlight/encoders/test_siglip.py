"""SigLIP as an encoder of images and of texts, and as a scorer, against the library's whole model."""

import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

from conceptlight import InputError, concept_sets
from conceptlight.encoders.choice import ImageEncoderSettings, TextEncoderSettings, embed_concepts, image_encoder
from tests.support.tiny_encoders import MEAN, STD, write_hugging_face_vit, write_siglip

IMAGES = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
PIXELS = (IMAGES / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def whole(name):
    return transformers.SiglipModel.from_pretrained(name).requires_grad_(False)


def own_output(name, whole, texts):
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    return whole(tokenize(texts, padding="max_length", max_length=64, return_tensors="pt").input_ids, PIXELS)


def test_cls_is_its_embedding_and_a_patch_is_what_its_head_makes_of_that_patch_alone(name, whole):
    tokens, own = image_encoder(ImageEncoderSettings(name), (32, 32))(IMAGES), whole.vision_model(PIXELS)
    head, hidden = whole.vision_model.head, own.last_hidden_state
    torch.testing.assert_close(tokens.cls, own.pooler_output)
    torch.testing.assert_close(tokens.patches, head(hidden.flatten(0, 1)[:, None]).unflatten(0, (3, 16)))
    torch.testing.assert_close(tokens.attention, head.attention(head.probe.expand(3, 1, -1), hidden, hidden)[1][:, 0])


def test_texts_are_padded_and_in_lower_case_as_in_its_training(name, whole):
    embeddings = embed_concepts(TextEncoderSettings(name), ["Red Wing", "a long tail"])
    torch.testing.assert_close(embeddings, own_output(name, whole, ["red wing", "a long tail"]).text_embeds)


def test_the_scorer_is_its_cosine(name, whole):
    images, texts = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in IMAGES], ["red wing", "long tail"]
    own = own_output(name, whole, texts)
    expected = normalize(own.image_embeds) @ normalize(own.text_embeds).T
    torch.testing.assert_close(concept_sets.clip_scorer(name)(images, texts), expected)


def test_a_model_without_a_text_tower_is_no_scorer(tmp_path):
    with pytest.raises(InputError, match="its type is vit, and not siglip"):
        concept_sets.clip_scorer(write_hugging_face_vit(tmp_path, "vit"))
