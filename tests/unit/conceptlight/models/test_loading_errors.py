"""A model that does not load gets the remedy for what went wrong."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import transformers
from huggingface_hub import hf_hub_download

from conceptlight import InputError, concept_sets
from conceptlight.concept_sets.local import LocalModel
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.encoders.choice import ImageEncoderSettings, TextEncoderSettings, embed_concepts, image_encoder
from conceptlight.models.backbone import BackboneSettings, create_network
from conceptlight.models.loading_errors import is_download_failure
from tests.support.tiny_encoders import write_sentence_encoder

LOADERS = {
    "image encoder": lambda name: image_encoder(ImageEncoderSettings(name), (16, 16)),
    "text encoder": lambda name: embed_concepts(TextEncoderSettings(name), ["red"]),
    "language model": lambda name: LocalModel(ModelSettings(name)),
    "scorer": concept_sets.clip_scorer,
    "backbone": lambda name: create_network(BackboneSettings(name), None),
}


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))


def message_of(loader, name):
    with pytest.raises(InputError) as error:
        LOADERS[loader](name)
    return str(error.value)


@pytest.mark.parametrize(
    ("loader", "name"),
    [
        ("image encoder", "nobody/nothing"),
        ("image encoder", "vit_tiny_patch16_224"),
        ("text encoder", "nobody/nothing"),
        ("language model", "nobody/nothing"),
        ("scorer", "hf-hub:nobody/nothing"),
        ("scorer", "ViT-B-32.laion2b_s34b_b79k"),
        ("backbone", "resnet10t"),
    ],
)
def test_a_download_that_fails_points_to_the_connection(offline, loader, name):
    assert "the connection to huggingface.co" in message_of(loader, name)


@pytest.mark.parametrize("loader", LOADERS)
def test_a_folder_without_a_model_does_not(offline, tmp_path, loader):
    assert "connection" not in message_of(loader, f"local-dir:{tmp_path}" if loader == "scorer" else str(tmp_path))


@pytest.mark.parametrize("loader", ["image encoder", "text encoder", "language model"])
def test_a_library_that_is_too_old_is_named_as_the_cause(monkeypatch, tmp_path, loader):
    name = write_sentence_encoder(tmp_path, "mean_tokens")
    monkeypatch.delattr(transformers.logging, "set_tqdm_hook")
    monkeypatch.setattr(transformers.logging, "set_verbosity_error", lambda: None)
    message = message_of(loader, name)
    assert "set_tqdm_hook'\nA library may be missing or too old: `pip check`" in message
    assert "connection" not in message


@pytest.mark.parametrize(("status", "expected"), [(404, False), (401, False), (403, True)])
def test_a_hub_that_has_no_such_model_is_within_reach(tmp_path, status, expected):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        with pytest.raises(OSError, match=r"\w") as error:
            hf_hub_download("nobody/nothing", "config.json", endpoint=address, cache_dir=tmp_path, token=False)
        hub.shutdown()
    assert is_download_failure(error.value) == expected
