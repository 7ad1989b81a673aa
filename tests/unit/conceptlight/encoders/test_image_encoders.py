import json
from dataclasses import asdict

import open_clip
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from conceptlight import InputError
from conceptlight.encoders import linear_layers
from conceptlight.encoders.approximate import computing_in, copy_in
from conceptlight.encoders.base import Blueprint
from conceptlight.encoders.choice import (
    ImageEncoderSettings,
    TextEncoderSettings,
    embed_concepts,
    image_encoder,
    untrained_image_encoder,
)
from conceptlight.models.codes import recording_codes
from conceptlight.models.trace import record
from conceptlight.serving.traced import TracedEncoder
from tests.support.tiny_encoders import (
    MEAN,
    OPEN_CLIP,
    STD,
    TIMM,
    write_hugging_face_vit,
    write_open_clip,
    write_sentence_encoder,
    write_siglip,
)

SIZE = (24, 32)
IMAGES = torch.randint(256, (18, 3, *SIZE), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
HUGGING_FACE = ["vit", "deit", "vit_mae", "vit_msn", "dinov2", "dinov2_with_registers", "dinov3_vit", "clip"]
TIMM_NAMES = ["vit_large_patch14_dinov2.lvd142m", "vit_small_patch14_reg4_dinov2", "timm/vit_base_patch16_224.mae"]


def pixels(mean=MEAN, std=STD):
    return (IMAGES / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def assert_priors_follow_from(attentions, tokens):
    """Rollout as its paper writes it: a product of whole matrices."""
    rollout = torch.eye(attentions[0].shape[-1])
    for attention in attentions:
        rollout = (0.5 * attention.mean(dim=1) + 0.5 * torch.eye(len(rollout[-1]))) @ rollout
    torch.testing.assert_close(tokens.rollout, normalize(rollout[:, 0, -12:], p=1))
    torch.testing.assert_close(tokens.attention, normalize(attentions[-1].mean(dim=1)[:, 0, -12:], p=1))


@pytest.fixture(scope="module", params=[*HUGGING_FACE, *TIMM_NAMES, "siglip", "open_clip", "ViT-L-14-quickgelu.openai"])
def settings(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    if request.param in HUGGING_FACE:
        return ImageEncoderSettings(write_hugging_face_vit(folder, request.param))
    if request.param == "siglip":
        return ImageEncoderSettings(write_siglip(folder))
    if request.param == "open_clip":
        return ImageEncoderSettings(write_open_clip(folder))
    return ImageEncoderSettings(request.param, False, TIMM if request.param in TIMM_NAMES else OPEN_CLIP)


def test_every_encoder_gives_patches_without_registers_whatever_the_batch(settings):
    encoder = image_encoder(settings, SIZE).train()
    tokens = encoder(IMAGES)
    assert [tuple(field.shape) for field in tokens] == [(18, 16), (18, 12, 16), (18, 12), (18, 12)]
    assert (encoder.width, encoder.blueprint.grid) == (16, (3, 4))
    torch.testing.assert_close(encoder(IMAGES[17:]), tuple(field[17:] for field in tokens), atol=1e-4, rtol=1e-4)


def test_every_encoder_is_rebuilt_from_json_and_weights(settings):
    encoder = image_encoder(settings, SIZE)
    rebuilt = untrained_image_encoder(Blueprint(**json.loads(json.dumps(asdict(encoder.blueprint)))))
    assert rebuilt.fingerprint() != encoder.fingerprint()
    rebuilt.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(rebuilt(IMAGES), encoder(IMAGES))
    assert rebuilt.fingerprint() == encoder.fingerprint() == image_encoder(settings, SIZE).fingerprint()


@pytest.mark.parametrize("kind", HUGGING_FACE)
def test_weights_under_an_older_transformers_names_still_load(tmp_path, kind):
    """Its checkpoints keep the names that its layers once had."""
    encoder = image_encoder(ImageEncoderSettings(write_hugging_face_vit(tmp_path, kind)), SIZE)
    old = load_file(tmp_path / "model.safetensors")
    if kind == "clip":
        old = {key: value for key, value in old.items() if key.startswith("vision_model.")}
    old |= {key: value for key, value in encoder.network.state_dict().items() if key.startswith("pooler.")}
    rebuilt = torch.nn.Sequential(untrained_image_encoder(encoder.blueprint))
    rebuilt.load_state_dict({f"0.network.{key}": value for key, value in old.items()})
    torch.testing.assert_close(rebuilt(IMAGES), encoder(IMAGES))
    with pytest.raises(InputError, match="stored by a newer transformers"):
        rebuilt.load_state_dict({f"0.network.{key.replace('layer', 'tier')}": value for key, value in old.items()})


def test_hugging_face_tokens_are_the_librarys_own_after_its_own_normalisation(tmp_path):
    name = write_hugging_face_vit(tmp_path, "dinov2_with_registers")
    encoder = image_encoder(ImageEncoderSettings(name), SIZE)
    tokens = encoder(IMAGES)
    own = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")(pixels(), output_attentions=True)
    torch.testing.assert_close((tokens.cls, tokens.patches), (own.pooler_output, own.last_hidden_state[:, 5:]))
    assert_priors_follow_from(own.attentions, tokens)
    assert encoder.blueprint.interpolation == "bicubic"


def test_mae_keeps_its_patches_in_place(tmp_path):
    name = write_hugging_face_vit(tmp_path, "vit_mae")
    shuffling = transformers.AutoModel.from_pretrained(name, mask_ratio=0.0)(pixels(), interpolate_pos_encoding=True)
    in_place = shuffling.last_hidden_state[:, 1:].take_along_dim(shuffling.ids_restore[:, :, None], dim=1)
    tokens = image_encoder(ImageEncoderSettings(name), SIZE)(IMAGES)
    torch.testing.assert_close(tokens.patches, in_place, atol=1e-4, rtol=1e-4)


def test_timm_tokens_and_attention_are_those_of_its_fused_path():
    encoder = image_encoder(ImageEncoderSettings(TIMM_NAMES[1], False, TIMM | {"init_values": 1.0}), SIZE)
    own = timm.create_model(TIMM_NAMES[1], img_size=SIZE, init_values=1.0, **TIMM).eval()
    own.load_state_dict(encoder.network.state_dict())
    attentions = []

    def by_the_formula(module, inputs, qkv):
        queries, keys, _ = qkv.unflatten(2, (3, 2, 8)).unbind(2)
        attentions.append(torch.einsum("bihd,bjhd->bhij", queries, keys).div(8**0.5).softmax(dim=3))

    for block in own.blocks:
        block.attn.qkv.register_forward_hook(by_the_formula)
    expected, tokens = (
        own.forward_features(pixels(own.pretrained_cfg["mean"], own.pretrained_cfg["std"])),
        encoder(IMAGES),
    )
    torch.testing.assert_close((tokens.cls, tokens.patches), (expected[:, 0], expected[:, 5:]))
    assert_priors_follow_from(attentions, tokens)


def test_open_clip_towers_are_the_librarys_own(tmp_path):
    name = write_open_clip(tmp_path)
    own = open_clip.create_model(name, force_image_size=SIZE).eval()
    tokens = image_encoder(ImageEncoderSettings(name), SIZE)(IMAGES)
    torch.testing.assert_close(tokens.cls @ own.visual.proj, own.encode_image(pixels()))
    texts = ["red wing", "a long and pointed tail"]
    expected = own.encode_text(open_clip.tokenize(texts), normalize=True)
    torch.testing.assert_close(embed_concepts(TextEncoderSettings(name), texts), expected)


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_a_sentence_encoder_pools_as_it_says_and_padding_does_not_count(tmp_path, pooling):
    name, texts = write_sentence_encoder(tmp_path, pooling), ["red", "a long and pointed tail"]
    model, tokenize = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    alone = [model(**tokenize(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    expected = torch.stack([tokens[0] if pooling == "cls_token" else tokens.mean(dim=0) for tokens in alone])
    torch.testing.assert_close(embed_concepts(TextEncoderSettings(name), texts), normalize(expected))


def test_hashed_words_put_texts_that_share_one_close_and_keep_all_apart():
    texts = ["red wing", "red tail", "blue beak", "wing red", "?"]
    embeddings = embed_concepts(TextEncoderSettings("words"), texts)
    cosines = embeddings @ embeddings.T
    assert cosines[0, 1] > 0.2 > cosines[0, 2].abs()
    assert cosines.fill_diagonal_(0).max() < 0.9


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vit_small_patch14_dinov3", {}, "Did you mean 'vit_small_patch14_dinov2'"),
        ("resnet18", {}, "plain vision transformers"),
        ("vit_tiny_patch16_224", TIMM | {"class_token": False, "global_pool": "avg"}, "no CLS token"),
        ("vit_tiny_patch16_224", {"depth": 1}, "patch size.*24.*16 or 32"),
        ("vit_tiny_patch16_224", {"depht": 1}, "(?s)depht.*image_encoder.options"),
    ],
)
def test_an_encoder_that_cannot_serve_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        image_encoder(ImageEncoderSettings(name, False, options), SIZE)


def test_weights_are_never_random_unless_that_was_asked_for(tmp_path):
    with pytest.raises(InputError, match="needs the tag"):
        embed_concepts(TextEncoderSettings("ViT-B-32"), ["red"])
    with pytest.raises(InputError, match=r"trained as ViT-B-32-quickgelu\.openai"):
        embed_concepts(TextEncoderSettings("ViT-B-32.openai"), ["red"])
    name = write_hugging_face_vit(tmp_path, "dinov2")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match=r"its weights lack layernorm\.weight"):
        image_encoder(ImageEncoderSettings(name), SIZE)


def test_every_encoders_trace_gives_its_very_tokens(settings):
    encoder = image_encoder(settings, SIZE).with_early_block(0.5)
    traced = TracedEncoder(encoder.blueprint, json.loads(json.dumps(record(encoder, IMAGES[:3]))) | {"width": 16})
    traced.load_state_dict(encoder.state_dict())
    torch.testing.assert_close(traced(IMAGES[1:]), encoder(IMAGES[1:]), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"] if linear_layers.has_onednn() else ["bf16"])
def test_every_encoder_runs_on_the_quicker_layers(settings, precision, monkeypatch):
    with recording_codes(plain := image_encoder(settings, SIZE).with_early_block(0.5)) as codes:
        expected = plain(IMAGES[:4])
    monkeypatch.setattr(linear_layers, "LEAST_WIDTH", 1)
    encoder = copy_in(precision, image_encoder(settings, SIZE).with_early_block(0.5))
    with computing_in(precision, torch.device("cpu")), recording_codes(encoder) as own_codes:
        found = encoder(IMAGES[:4])
    gaps = [(ours - theirs).norm() / theirs.norm() for ours, theirs in zip(found, expected, strict=True)]
    assert max(gaps) < (1e-5 if precision == "fp32" else 0.1)
    assert [each.shape for each in own_codes] == [each.shape for each in codes]
