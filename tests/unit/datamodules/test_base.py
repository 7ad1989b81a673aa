import itertools

import pytest
import torch

from conceptlight import InputError, distributed
from datamodules import Augmentation, GeneratedDataModule
from datamodules.loaders import loading
from tests.support.catalogs import generated, pictures, sizes


class TestBase:
    def test_a_validation_share_comes_out_of_the_training_images_alone(self):
        plain, data = generated(), generated(validation_share=0.34)
        assert sizes(data) == [16, 8, 8, 16]
        assert pictures(data, "train", "validation") == pictures(plain, "train")
        assert pictures(data, "test") == pictures(plain, "test")

    @pytest.mark.parametrize(("size", "shape"), [(24, (24, 24)), ((16, 40), (16, 40))])
    def test_image_size(self, size, shape):
        augmentation = Augmentation(color_jitter=0.1, trivial_augment=True)
        data = generated(image_size=size, batch_size=5, augmentation=augmentation)
        for loader in (data.train_dataloader(), data.evaluation_loader("test")):
            images, _ = next(iter(loader))
            assert (images.shape, images.dtype) == ((5, 3, *shape), torch.uint8)

    def test_the_ranks_together_see_the_batches_that_one_process_sees(self, monkeypatch):
        data = generated(batch_size=7)

        def on_rank(rank, world_size):
            monkeypatch.setattr(distributed, "rank", lambda: rank)
            monkeypatch.setattr(distributed, "world_size", lambda: world_size)
            return [
                [images for images, _ in loader] for loader in (data.train_dataloader(), data.evaluation_loader("test"))
            ]

        train, test = on_rank(0, 1)
        train_parts, test_parts = zip(*(on_rank(rank, 3) for rank in range(3)), strict=True)
        for batch, *parts in zip(train, *train_parts, strict=True):
            assert torch.equal(batch, torch.cat(parts))
        assert torch.equal(torch.cat(test), torch.cat(list(itertools.chain(*test_parts))))

    def test_passes_that_do_not_train_have_a_batch_of_their_own(self, monkeypatch):
        monkeypatch.setattr(distributed, "world_size", lambda: 4)

        def size(device, **settings):
            return generated(batch_size=16, **settings).evaluation_loader("test", torch.device(device)).batch_size

        assert [size("cuda", image_size=side) for side in (32, 224, 448, 2048)] == [256, 64, 16, 4]
        assert (size("cpu"), size("cpu", eval_batch_size=3), size("cuda", eval_batch_size=3)) == (16, 3, 3)

    def test_the_ranks_together_augment_each_image_as_one_process_does(self, monkeypatch):
        def images(seed, rank=0, world_size=1):
            monkeypatch.setattr(distributed, "rank", lambda: rank)
            monkeypatch.setattr(distributed, "world_size", lambda: world_size)
            return torch.cat([images for images, _ in generated().augmented_loader(seed)])

        assert torch.equal(images(0), torch.cat([images(0, rank, 3) for rank in range(3)]))
        assert not torch.equal(images(0), images(1))
        assert generated(augmentation=Augmentation(flip=False, shift=0)).augmented_loader(0) is None

    def test_batches_change_with_the_epoch_but_not_with_the_workers(self):
        def first_batch(epoch, workers):
            loader = generated(num_workers=workers).train_dataloader()
            loader.sampler.set_epoch(epoch)
            return next(iter(loader))[0]

        assert torch.equal(first_batch(1, 0), first_batch(1, 1))
        assert not torch.equal(first_batch(1, 0), first_batch(2, 0))

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"classes": 9}, "from 1 to 4"),
            ({"classes": ["bird-limegreen"]}, "Did you mean"),
            ({"calibration_per_class": 6}, "leaves no test image"),
            ({"calibration_per_class": 0}, "no images to calibrate on"),
            ({"calibration_share": 0.0}, "data.calibration_share must be above 0"),
        ],
    )
    def test_bad_settings(self, settings, message):
        with pytest.raises(InputError, match=message):
            generated(**settings).setup()


def test_kept_images_give_the_same_batches_and_stay_within_their_budget(monkeypatch):
    data = GeneratedDataModule(n_classes=2, train_per_class=4, held_out_per_class=4, image_size=16, seed=0)
    draws, found = [(index, seed) for seed in range(3) for index in range(8)], {}
    for n_kept in (0, 3, 8):
        monkeypatch.setattr(loading, "_BYTES_KEPT", n_kept * 3 * 16 * 16)
        images = data.train_dataloader().dataset
        found[n_kept] = torch.stack([images[draw][0] for draw in draws])
        assert len(images._kept) == n_kept
    assert torch.equal(found[0], found[3])
    assert torch.equal(found[0], found[8])
