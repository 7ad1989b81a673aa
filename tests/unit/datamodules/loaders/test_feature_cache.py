import logging
import os
import pickle
import shutil
from types import SimpleNamespace

import pytest
import torch
from lightning import Trainer
from PIL import Image

from conceptlight import InputError
from conceptlight.encoders.base import ImageEncoder, join_tokens
from conceptlight.encoders.choice import ImageEncoderSettings, image_encoder
from conceptlight.encoders.linear_layers import has_onednn
from conceptlight.models.linear import LinearModel
from datamodules import ImageFolderDataModule
from datamodules.loaders.encoded import EncodedImages
from lightning_modules.linear import LinearModule
from lightning_modules.settings import HeadSettings
from tests.support.helpers import write_image
from tests.support.tiny_encoders import TIMM

N_IMAGES = 30


@pytest.fixture
def root(tmp_path):
    for label, name in enumerate("abc"):
        for number in range(N_IMAGES // 3):
            write_image(
                tmp_path / "images" / ("train" if number < 7 else "test") / name / f"{number}.png", label, number
            )
    return tmp_path / "images"


@pytest.fixture
def encoded_counts(monkeypatch):
    def n_real(images):
        return int(images.flatten(1).any(dim=1).sum())  # Black images fill the last batch.

    counts, forward = [], ImageEncoder.forward
    monkeypatch.setattr(
        ImageEncoder, "forward", lambda self, images: counts.append(n_real(images)) or forward(self, images)
    )
    return counts


def tiny_encoder(size=16):
    return image_encoder(ImageEncoderSettings("vit_tiny_patch16_224", False, TIMM), (size, size))


def filled(root, encoder=None, size=16, interpolation="bilinear"):
    images = ImageFolderDataModule(root=root, image_size=size, batch_size=4, seed=0).resized_by(interpolation)
    data = EncodedImages(images, encoder or tiny_encoder(size), root.parent / "cache", torch.device("cpu"))
    data.fill_cache()
    return data


def assert_serves_what_the_encoder_gives(data):
    for split, dtype, tolerance in [("train", torch.float16, 2e-3), ("calibration", torch.float32, 1e-5)]:
        served = join_tokens([tokens for tokens, _ in data.evaluation_loader(split)])
        fresh = data.encoder(torch.cat([images for images, _ in data.images.evaluation_loader(split)]))
        assert served.patches.dtype == dtype
        torch.testing.assert_close(served.to(torch.float32), fresh, atol=tolerance, rtol=tolerance)


def test_a_warm_cache_encodes_nothing_even_if_the_images_move(root, encoded_counts):
    filled(root)
    assert sum(encoded_counts) == N_IMAGES
    data = filled(root.rename(root.with_name("moved")))
    assert sum(encoded_counts) == N_IMAGES
    assert_serves_what_the_encoder_gives(data)


def test_an_image_that_changed_under_the_same_name_size_and_time_is_encoded_again(root, encoded_counts):
    for path in root.glob("*/*/*.png"):
        Image.open(path).save(path.with_suffix(".bmp"))
        path.unlink()
    path = filled(root).catalog.of("calibration")[0].picture.path
    before = path.stat()
    Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    data = filled(root)
    assert sum(encoded_counts) == N_IMAGES + 1
    assert_serves_what_the_encoder_gives(data)


@pytest.mark.parametrize("change", ["weight", "architecture", "size", "interpolation"])
def test_another_encoder_or_preprocessing_is_never_served_the_old_tokens(root, encoded_counts, change):
    filled(root)
    other = tiny_encoder()
    other.network.norm.bias[0] += 0.5
    more_heads = image_encoder(ImageEncoderSettings("vit_tiny_patch16_224", False, TIMM | {"num_heads": 4}), (16, 16))
    torch.testing.assert_close(more_heads.state_dict(), tiny_encoder().state_dict())
    changes = {
        "weight": {"encoder": other},
        "architecture": {"encoder": more_heads},
        "size": {"size": 24},
        "interpolation": {"interpolation": "bicubic"},
    }
    data = filled(root, **changes[change])
    assert sum(encoded_counts) == 2 * N_IMAGES
    assert_serves_what_the_encoder_gives(data)


def test_an_interrupted_fill_keeps_its_finished_shards(root, monkeypatch, encoded_counts):
    monkeypatch.setattr("conceptlight.encoders.cache._SHARD_IMAGES", 8)
    encode = ImageEncoder.forward

    def until_twelve(self, images):
        if sum(encoded_counts) >= 12:
            raise KeyboardInterrupt
        return encode(self, images)

    with monkeypatch.context() as patch:
        patch.setattr(ImageEncoder, "forward", until_twelve)
        with pytest.raises(KeyboardInterrupt):
            filled(root)
    data = filled(root)
    assert (encoded_counts[0], sum(encoded_counts)) == (16, N_IMAGES)
    assert_serves_what_the_encoder_gives(data)


def test_a_damaged_shard_is_named_and_made_again_and_old_litter_goes(root, caplog):
    filled(root)
    (shard,) = (root.parent / "cache").glob("*float16/*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-100])
    old, being_written = (shard.with_name(f".{shard.name}.{digit * 8}.tmp") for digit in "12")
    users = [shard.with_name(name) for name in ("mine.safetensors", ".mine.20240101.tmp")]
    being_written.touch()
    for path in (old, *users):
        path.write_text("long ago")
        os.utime(path, (0, 0))
    assert_serves_what_the_encoder_gives(filled(root))
    assert f"{shard} is damaged" in caplog.text
    assert [path.exists() for path in (old, being_written, *users)] == [False, True, True, True]


def test_it_says_how_much_disk_it_takes_and_stops_before_a_disk_is_full(root, monkeypatch, caplog, encoded_counts):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        with pytest.raises(InputError, match=r"needs 0\.6 MB.*encode\.cache_dir"):
            filled(root, size=160)
    assert not encoded_counts
    with caplog.at_level(logging.INFO, "conceptlight"):
        filled(root, size=160)
    taken = sum(path.stat().st_size for path in (root.parent / "cache").rglob("*.safetensors"))
    assert f"takes {taken / 1e6:.1f} MB" in caplog.text


def test_loader_processes_can_be_spawned_or_forked(root):
    data = filled(root)
    rows = data.train_dataloader().dataset
    torch.testing.assert_close(pickle.loads(pickle.dumps(rows))[3], rows[3])
    data.images.num_workers = 1
    assert_serves_what_the_encoder_gives(data)


def test_a_small_dataset_is_passed_over_until_an_epoch_has_its_steps(root):
    data = filled(root)
    data.trainer = Trainer(accelerator="cpu", logger=False)
    data.trainer.strategy.connect(LinearModule("probe", LinearModel(1, 3), HeadSettings(min_steps=12)))
    labels = torch.cat([labels for _, labels in data.train_dataloader()])
    assert len(labels) == 3 * 21 // 4 * 4
    assert labels[:21].bincount().tolist() == [7, 7, 7]


ROUGH = "int8" if has_onednn() else "bf16"


def filled_roughly(root, precision=ROUGH, insists=False, seed=0):
    wide = ImageEncoderSettings("vit_tiny_patch16_224", False, TIMM | {"embed_dim": 128, "depth": 1})
    images = ImageFolderDataModule(root=root, image_size=16, batch_size=4, seed=seed)
    options = {"precision": precision, "insists": insists, "code_widths": [512]}
    data = EncodedImages(images, image_encoder(wide, (16, 16)), root.parent / "cache", torch.device("cpu"), **options)
    data.fill_cache()
    return data


def served_tokens(data, split):
    return join_tokens([tokens for tokens, _ in data.evaluation_loader(split)])


def gaps(data, split):
    """For each image, of the attention, which the cache does not round."""
    exact = data.encoder(torch.cat([images for images, _ in data.images.evaluation_loader(split)]))
    return (served_tokens(data, split).attention - exact.attention).abs().amax(dim=1)


def assert_held_out_images_are_exact(data):
    assert max(gaps(data, split).max() for split in ("calibration", "test")) < 1e-6


@pytest.mark.parametrize("precision", sorted({ROUGH, "bf16"}))
def test_an_image_that_trained_on_approximate_tokens_is_exact_once_it_is_held_out(root, precision):
    data = filled_roughly(root, precision)
    assert gaps(data, "train").min() > 5e-6
    assert_held_out_images_are_exact(data)
    for old, new in [("train", "was"), ("test", "train"), ("was", "test")]:
        (root / old).rename(root / new)
    assert_held_out_images_are_exact(filled_roughly(root, precision))


@pytest.mark.parametrize("insists", [False, True])
def test_no_seed_is_served_anothers_approximate_tokens_and_by_default_none_encodes_again(root, encoded_counts, insists):
    first = filled_roughly(root / "train", insists=insists)
    second = filled_roughly(root / "train", insists=insists, seed=1)
    assert (sum(encoded_counts) == 21) != insists
    assert {each.picture for each in first.catalog.of("train")} & {each.picture for each in second.catalog.of("test")}
    assert (gaps(second, "train").min() > 5e-6) == insists
    assert_held_out_images_are_exact(second)


def test_exact_tokens_serve_for_training_so_that_only_added_images_are_encoded(root, encoded_counts):
    filled_roughly(root, "fp32")
    write_image(root / "train" / "a" / "new.png", 0, 99)
    data = filled_roughly(root)
    assert sum(encoded_counts) == N_IMAGES + 1
    assert len(list(data.codes())) == 22
    assert (gaps(data, "train") > 5e-6).sum() == 1
    assert gaps(filled_roughly(root, "fp32"), "train").max() < 1e-6
    torch.testing.assert_close(
        served_tokens(filled_roughly(root), "train"), served_tokens(data, "train"), atol=0, rtol=0
    )
    assert gaps(filled_roughly(root, insists=True), "train").min() > 5e-6
