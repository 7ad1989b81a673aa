"""Small copies of the papers' datasets in their real layouts. Each has three classes."""

import pickle
import shutil
import struct
import tarfile
from typing import ClassVar

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.support.helpers import write_image

CARS = ["AM General Hummer SUV 2000", "Acura RL Sedan 2012", "Ram C/V Cargo Van Minivan 2012"]
CAR_BOX = (3, 4, 18, 15)  # As MATLAB counts: from 1, and with both ends.
VARIANTS = ["707-320", "Cessna 172", "F/A-18"]
BANNER = (255, 0, 255)
SYNSETS = ["n01440764", "n02012849", "n03126707"]
IMAGENET_NAMES = ["tench", "crane (bird)", "crane (machine)"]
CIFAR_NAMES = ["apple", "aquarium_fish", "baby"]
ANIMALS = {"zebra": [1, 0, 0, 1], "grizzly+bear": [0, 1, 0, 1], "killer+whale": [1, 1, 1, 0]}
SCENES = {"/a/airfield": "airfield", "/a/arena/hockey": "arena-hockey", "/b/bar": "bar"}


def labelled_files(catalog):
    return [(str(file.path), sample.label) for file, sample in zip(catalog.files(), catalog.samples, strict=True)]


def mixed_labels(n_per_class):
    return np.random.default_rng(n_per_class).permutation(np.repeat(range(3), n_per_class)).tolist()


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def write_concept_table(path, class_names):
    rows = [f"{name},{label % 2},{label // 2},1" for label, name in enumerate(class_names)]
    write_lines(path, ["class,striped,round,large", *rows])


def structs(fields, rows):
    return np.array([[tuple(row) for row in rows]], [(field, object) for field in fields])


def write_car_list(path, rows, fields=("class", "fname"), box=CAR_BOX, **others):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [(*map(np.uint8, box), *row) for row in rows]
    savemat(path, {"annotations": structs(["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", *fields], rows), **others})


def write_cars(root, layout="devkit", n_train=4, n_held_out=3):
    """`layout` is devkit, doubled, car_ims, folders or sorted_halves. All hold the same images."""
    names, rows = np.array([CARS], object), []
    for half, labels in {"train": mixed_labels(n_train), "test": mixed_labels(n_held_out)}.items():
        files = [f"{number + 1:05}.jpg" for number in range(len(labels))]
        for file, label in zip(files, labels, strict=True):
            path = {
                "devkit": f"cars_{half}/{file}",
                "doubled": f"cars_{half}/cars_{half}/{file}",
                "car_ims": f"car_ims/{len(rows) + 1:06}.jpg",
                "folders": f"car_data/car_data/{half}/{CARS[label].replace('/', '-')}/{file}",
                "sorted_halves": f"cars_{half}/{CARS[label]}/{file}",
            }[layout]
            write_image(root / path, label, len(rows))
            rows.append((path, label + 1, int(half == "test")))
        if layout in ("devkit", "doubled"):
            devkit = root / ("devkit" if layout == "devkit" else "car_devkit/devkit")
            path = devkit / "cars_train_annos.mat" if half == "train" else root / "cars_test_annos_withlabels.mat"
            write_car_list(path, zip(np.add(labels, 1), files, strict=True))
            write_car_list(devkit / "cars_test_annos.mat", zip(files), ["fname"])
            savemat(devkit / "cars_meta.mat", {"class_names": names})
    if layout in ("car_ims", "doubled"):  # Kaggle ships the doubled folders with this file, which is not theirs.
        rows = [(f"car_ims/{number + 1:06}.jpg", *row[1:]) for number, row in enumerate(rows)]
        write_car_list(root / "cars_annos.mat", rows, ["relative_im_path", "class", "test"], class_names=names)
    return root


def write_aircraft(root, n_train=4, n_held_out=3):
    """Images of 24 x 28 pixels, over a banner of 20."""
    folder = root / "fgvc-aircraft-2013b" / "data"
    write_lines(folder / "variants.txt", VARIANTS)
    for start, split, labels in ((0, "trainval", mixed_labels(n_train)), (1000, "test", mixed_labels(n_held_out))):
        lines = [f"{start + number:07} {VARIANTS[label]}" for number, label in enumerate(labels)]
        write_lines(folder / f"images_variant_{split}.txt", lines)
        for number, label in enumerate(labels, start):
            write_image(path := folder / "images" / f"{number:07}.jpg", label, number, (24, 28))
            with Image.open(path) as photo:
                image = Image.new("RGB", (24, 48), BANNER)
                image.paste(photo)
            image.save(path, quality=95, subsampling=0)
    return root


def write_imagenet(root, labels="folders", n_train=4, n_held_out=3):
    """`labels` is where those of val/ are: folders, devkit, packed_devkit, boxes, or Kaggle's csv or xml."""
    folder = root / "ILSVRC/Data/CLS-LOC" if labels in ("csv", "xml") else root
    for label, synset in enumerate(SYNSETS):
        paths = [folder / "train" / synset / f"{synset}_{number}.JPEG" for number in range(n_train)]
        for number, path in enumerate(paths):
            write_image(path, label, number)
        for path, mode, kind in zip(paths, ("CMYK", "RGBA", "L"), ("JPEG", "PNG", "JPEG"), strict=False):
            with Image.open(path) as image:
                image.convert(mode).save(path, kind)
    truth = {f"ILSVRC2012_val_{n + 1:08}": SYNSETS[label] for n, label in enumerate(mixed_labels(n_held_out))}
    for number, (image, synset) in enumerate(truth.items(), n_train):
        inner = synset if labels == "folders" else ""
        write_image(folder / "val" / inner / f"{image}.JPEG", SYNSETS.index(synset), number)
        if labels in ("xml", "boxes"):
            xml = f"<annotation><filename>{image}</filename><object><name>{synset}</name></object></annotation>"
            write_lines(
                root / ("val" if labels == "boxes" else "ILSVRC/Annotations/CLS-LOC/val") / f"{image}.xml", [xml]
            )
    if labels == "csv":
        rows = [f"{image},{synset} 1 2 9 9 {synset} 3 4 8 8 " for image, synset in reversed(truth.items())]
        write_lines(root / "LOC_val_solution.csv", ["ImageId,PredictionString", *rows])
    if labels.endswith("devkit"):
        devkit, order = root / "ILSVRC2012_devkit_t12", [*SYNSETS[1:], SYNSETS[0], "n00001740"]
        write_lines(
            devkit / "data/ILSVRC2012_validation_ground_truth.txt", [order.index(s) + 1 for s in truth.values()]
        )
        rows = [
            (number + 1, synset, "a, b", "gloss", int(synset not in SYNSETS)) for number, synset in enumerate(order)
        ]
        fields = ["ILSVRC2012_ID", "WNID", "words", "gloss", "num_children"]
        savemat(devkit / "data/meta.mat", {"synsets": structs(fields, rows).T})
        if labels == "packed_devkit":
            with tarfile.open(f"{devkit}.tar.gz", "w:gz") as tar:
                tar.add(devkit, devkit.name)
            shutil.rmtree(devkit)
    return root


class Python2Pickler(pickle._Pickler):
    """Python 2 had one type for text and bytes."""

    def save_string(self, value):
        data = value.encode() if isinstance(value, str) else value
        self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

    dispatch: ClassVar = pickle._Pickler.dispatch | {str: save_string, bytes: save_string}


def write_cifar100(root, n_train=4, n_held_out=3, order="C"):
    (folder := root / "cifar-100-python").mkdir(parents=True)
    contents = {"meta": {"fine_label_names": CIFAR_NAMES, "coarse_label_names": ["all"]}}
    for name, labels in {"train": mixed_labels(n_train), "test": mixed_labels(n_held_out)}.items():
        data = np.random.default_rng(len(name)).integers(0, 256, (len(labels), 3072), np.uint8).copy(order)
        contents[name] = {"batch_label": name, "fine_labels": labels, "coarse_labels": [0] * len(labels), "data": data}
    for name, content in contents.items():
        with (folder / name).open("wb") as file:
            Python2Pickler(file, protocol=2).dump(content)
    return root


def write_awa2(root, n_images=10):
    folder = root / "Animals_with_Attributes2"
    for name, entries in {"classes": ANIMALS, "predicates": ["black", "toughskin", "flippers", "furry"]}.items():
        write_lines(folder / f"{name}.txt", [f"{number:6}\t{entry}" for number, entry in enumerate(entries, 1)])
    write_lines(folder / "predicate-matrix-binary.txt", [" ".join(map(str, row)) for row in ANIMALS.values()])
    for label, name in enumerate(ANIMALS):
        for number in range(n_images):
            write_image(folder / "JPEGImages" / name / f"{name}_{10001 + number}.jpg", label, number)
    return root


def write_places365(root, train="data_256", val="val_256", lists="", n_train=4, n_held_out=3):
    """With `lists` None, the release that has class folders."""
    training, held_out = [], []
    for label, (path, name) in enumerate(SCENES.items()):
        for number in range(n_train):
            write_image(root / f"{train}{f'/{name}' if lists is None else path}/{number + 1:08}.jpg", label, number)
            training.append(f"{path}/{number + 1:08}.jpg {label}")
    for number, label in enumerate(mixed_labels(n_held_out)):
        file, inner = f"Places365_val_{number + 1:08}.jpg", list(SCENES.values())[label] if lists is None else ""
        write_image(root / val / inner / file, label, n_train + number)
        held_out.append(f"{file} {label}")
    if lists is not None:
        write_lines(root / lists / "categories_places365.txt", [f"{path} {n}" for n, path in enumerate(SCENES)])
        write_lines(root / lists / "places365_train_standard.txt", training)
        write_lines(root / lists / "places365_val.txt", held_out)
    return root
