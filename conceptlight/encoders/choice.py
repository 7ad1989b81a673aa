"""From a name in the config to an encoder. The name says which library has it, and only that one is imported."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from conceptlight.encoders.base import Blueprint, ImageEncoder
from conceptlight.encoders.similarity import Similarity
from conceptlight.encoders.text import TextEncoder, cannot_tell_apart
from conceptlight.errors import InputError, did_you_mean, first_line
from conceptlight.models.loading_errors import remedy_for

_IMAGE_ENCODERS = {
    "timm": "conceptlight.encoders.timm_vit:TimmEncoder",
    "open_clip": "conceptlight.encoders.clip:OpenClipEncoder",
    "transformers": "conceptlight.encoders.hugging_face:HuggingFaceEncoder",
}
_TEXT_ENCODERS = {
    "words": "conceptlight.encoders.words:HashedWords",
    "open_clip": "conceptlight.encoders.clip:OpenClipTextEncoder",
    "transformers": "conceptlight.encoders.hugging_face:HuggingFaceTextEncoder",
}
_TOWERS = {
    "open_clip": "conceptlight.encoders.clip:towers",
    "transformers": "conceptlight.encoders.hugging_face:towers",
}


class EncoderUnavailableError(InputError):
    """Its name or options are wrong, or its files can be had only on a machine with a network."""


@dataclass(frozen=True)
class ImageEncoderSettings:
    """The frozen vision transformer.

    Args:
        name: A Hugging Face model or folder, a timm ViT such as vit_base_patch16_224.mae, or an open_clip model such
            as ViT-L-14-quickgelu.openai.
        pretrained: Load its weights. False gives random ones, the same every time.
        options: Further arguments for the library that builds it.
    """

    name: str = "facebook/dinov2-small"
    pretrained: bool = True
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TextEncoderSettings:
    """The frozen encoder of the concepts' names.

    Args:
        name: A Hugging Face sentence encoder or folder, an open_clip model such as ViT-L-14-quickgelu.openai, or
            "words", which hashes them and needs no download.
        pretrained: Load its weights. False gives random ones, the same every time.
        options: Further arguments for the library that builds it.
    """

    name: str = "sentence-transformers/all-MiniLM-L6-v2"
    pretrained: bool = True
    options: dict[str, Any] = field(default_factory=dict)


def names_an_encoder(name: str) -> bool:
    """Whether it is a vision transformer's name, as far as the name alone tells."""
    import timm

    if timm.is_model(short := name.removeprefix("timm/")):
        return timm.models.is_model_in_modules(short, ["vision_transformer", "deit"])
    try:
        return bool(_library_of(short))
    except ValueError:
        return False


def image_encoder(settings: ImageEncoderSettings, size: tuple[int, int], key: str = "image_encoder") -> ImageEncoder:
    """`key` is where the settings stand in the config."""
    import timm

    name = settings.name.removeprefix("timm/")
    with _building(f"{key}.name, {key}.options", name):
        kind = resolve_name(_IMAGE_ENCODERS["timm" if timm.is_model(name) else _library_of(name)])
        return kind.named(name, settings.pretrained, settings.options, size)


def untrained_image_encoder(blueprint: Blueprint) -> ImageEncoder:
    return resolve_name(_IMAGE_ENCODERS[blueprint.library]).untrained(blueprint)


def embed_concepts(settings: TextEncoderSettings, concepts: Sequence[str]) -> Tensor:
    """[M, T], each of length 1."""
    with _text_encoder(settings) as encoder:
        return encoder.embed(concepts)


def embed_legible(settings: TextEncoderSettings, concepts: Sequence[str]) -> Tensor:
    """`embed_concepts`, but 0 for a concept that the encoder misreads, so that it resembles no other."""
    with _text_encoder(settings) as encoder:
        confused = {concept for group in encoder.confused(concepts) for concept in group}
        is_legible = [each not in confused and encoder.unknown not in encoder.tokens(each) for each in concepts]
        return encoder.embed(concepts) * torch.tensor(is_legible)[:, None]


def check_text_encoder(settings: TextEncoderSettings, concepts: Sequence[str]) -> None:
    """Refuse one that does not run, or that gives two concepts one embedding and so one heatmap."""
    with _text_encoder(settings) as encoder:
        encoder.embed(concepts[:1])
        groups = encoder.confused(concepts)
    if groups:
        others = (
            "" if settings.name == "words" else ', or set text_encoder.name to one that reads them, such as "words"'
        )
        raise InputError(f"The text encoder {settings.name!r} {cannot_tell_apart(groups)}\nReword them{others}.")


def similarity(name: str) -> Similarity:
    """By an open_clip model, or by a SigLIP from Hugging Face."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return Similarity(name, resolve_name(_TOWERS[_library_of(name)])(name, device))


@contextmanager
def siglip(name: str, key: str) -> Iterator[tuple[ImageEncoder, TextEncoder]]:
    """Both its towers, for images of its own size. `key` is where the name stands in the config."""
    from conceptlight.encoders.hugging_face import siglip_encoders

    with _building(key, name):
        yield siglip_encoders(name)


@contextmanager
def _text_encoder(settings: TextEncoderSettings) -> Iterator[TextEncoder]:
    """A model of the wrong kind loads, and fails only in use."""
    with _building("text_encoder.name, text_encoder.options", settings.name):
        kind = resolve_name(_TEXT_ENCODERS["words" if settings.name == "words" else _library_of(settings.name)])
        yield kind(settings.name, settings.pretrained, settings.options)


def _library_of(name: str) -> str:
    if name.startswith(("hf-hub:", "local-dir:")):
        return "open_clip"
    if "/" in name or Path(name).is_dir():
        return "transformers"
    import open_clip
    import timm

    if name.partition(".")[0] in open_clip.list_models():
        return "open_clip"
    known = ["words", *open_clip.list_models(), *timm.list_models(module="vision_transformer")]
    raise ValueError(f"no library has it, and a Hugging Face name needs its owner/.{did_you_mean(name, known)}")


@contextmanager
def _building(keys: str, name: str) -> Iterator[None]:
    """Random weights do not follow the run's seed, so that runs can share a cache."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    except InputError:
        raise
    except Exception as error:  # Three libraries, the hub client and its HTTP library share no base class.
        prepare = "For a node with no network, first run `prepare` with this config on one that has."
        remedy = remedy_for(error, keys, prepare)
        raise EncoderUnavailableError(f"Cannot build {name!r}: {first_line(error)}\n{remedy}") from error
