"""ImageNet-1K (Russakovsky et al., 2015), as its own archives or Kaggle's unpack."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conceptlight.errors import InputError, some_of
from conceptlight.settings import harmless
from datamodules.base import ImageDataModule
from datamodules.catalog import Catalog, Sample
from datamodules.published.imagenet_labels import read_validation_synsets
from datamodules.published.layouts import (
    CONCEPT_TABLE,
    RESTORE,
    check_folders,
    find,
    given_root,
    images_by_folder,
    not_found,
    samples_by_folder,
    samples_in,
)

log = logging.getLogger("conceptlight")

_LAYOUT = "ImageNet's train/<synset>/ and val/"
_SUBFOLDERS = ("", "ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", "imagenet", "ILSVRC2012")
_SYNSET = "a synset of ImageNet-1K, such as n01440764"
# Their first names are those of other classes too.
_NAMESAKES = {
    "n02012849": "crane (bird)",
    "n02113186": "Cardigan Welsh corgi",
    "n03126707": "crane (machine)",
    "n03710721": "tank suit",
}


def imagenet_classes() -> dict[str, str]:
    """The name of each synset, in sorted order, which is that of the outputs of a pretrained classifier."""
    from timm.data import ImageNetInfo  # Slow to import, and most datasets do not need it.

    info = ImageNetInfo()
    return {
        synset: _NAMESAKES.get(synset) or info.label_name_to_description(synset).split(",")[0]
        for synset in sorted(info.label_names())
    }


def other_names(class_names: Sequence[str]) -> dict[str, list[str]]:
    """If the classes are ImageNet's, by name or by synset, what else each is called: first by CLIP, then by WordNet."""
    from timm.data import ImageNetInfo

    classes, info = imagenet_classes(), ImageNetInfo()
    synset_of = {name: synset for synset, own in classes.items() for name in (synset, own)}
    if not synset_of.keys() >= set(class_names):
        return {}
    from open_clip import IMAGENET_CLASSNAMES

    of_clip, found = dict(zip(classes, IMAGENET_CLASSNAMES, strict=True)), {}
    for name in class_names:
        words = info.label_name_to_description(synset := synset_of[name])
        found[name] = [of_clip[synset], classes[synset], synset, words, *words.split(", ")]
    return found


@dataclass(kw_only=True, eq=False)
class ImageNetDataModule(ImageDataModule):
    """1,000 classes in the order of pretrained classifiers. The validation images are held out.

    Args:
        root: The folder with train/ and val/, or with Kaggle's ILSVRC/. It is only ever read.
    """

    _has_official_splits = True

    root: Path | None = harmless(None)

    def _check_root(self) -> None:
        self._folders()

    def _folders(self) -> tuple[Path, Path, Path]:
        root = given_root(self.root, self._key, _LAYOUT)
        for name in _SUBFOLDERS:
            if train := find(root / name, "train", "ILSVRC2012_img_train", depth=0):
                if validation := find(root / name, "val", "validation", "ILSVRC2012_img_val", depth=0):
                    return root, train, validation
                raise not_found("val/", root / name, self._key, _LAYOUT)
        raise not_found("train/", root, self._key, _LAYOUT)

    def _read(self, seed: int) -> Catalog:
        root, train, validation = self._folders()
        classes = imagenet_classes()
        labels = {synset: label for label, synset in enumerate(classes)}
        # First, since a mistake is likelier here and the training images take long to list.
        held_out = _validation_samples(validation, root, labels)
        images = images_by_folder(train, expected=(".tar",))
        if packed := sorted(path.name for path in train.glob("n*.tar") if path.stem not in images):
            raise InputError(f"{train} holds archives: {some_of(packed, 3)}. Unpack each into a folder of its name.")
        samples = samples_by_folder(train, images, labels, "train", _SYNSET)
        return Catalog(list(classes.values()), samples + held_out, concept_table=root / CONCEPT_TABLE)


def _validation_samples(folder: Path, root: Path, labels: dict[str, int]) -> list[Sample]:
    """In the order of their names, so that a seed draws the same splits whether or not they are in class folders."""
    images = images_by_folder(folder, expected=(".xml",))
    flat = images.pop("", [])
    check_folders(folder, images, labels, _SYNSET)
    labelled = [(name, f"{synset}/{name}", labels[synset]) for synset, names in images.items() for name in names]
    if flat:
        source, synsets = read_validation_synsets(folder, root)
        stems = {name: name.rpartition(".")[0] for name in flat}
        if unlabelled := [name for name, stem in stems.items() if synsets.get(stem) not in labels]:
            raise InputError(f"{source} gives no class of ImageNet-1K for {some_of(unlabelled, 3)}. {RESTORE}")
        labelled += [(name, name, labels[synsets[stem]]) for name, stem in stems.items()]
        if absent := sorted(synsets.keys() - {name.rpartition(".")[0] for name, _, _ in labelled}):
            log.warning("%s labels images that are not in %s: %s.", source, folder, some_of(absent, 3))
    return samples_in(folder, ((path, label) for _, path, label in sorted(labelled)), "held_out")
