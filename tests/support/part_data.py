"""Small datasets with part labels, in their published layouts. Boxes are left, top, right and bottom, in pixels."""

import base64
import io
import json
import pickle

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.support.helpers import write_image

SIZE = (48, 40)
ANIMAL = (4, 6, 44, 38)
HEAD, TORSO, TAIL = (4, 6, 16, 18), (16, 12, 38, 28), (38, 14, 44, 18)
FRONT_LEG, BACK_LEG = (16, 28, 20, 38), (32, 28, 36, 38)

_EVERY_ANIMAL = {"head": HEAD, "leye": (6, 10, 9, 12), "torso": TORSO, "tail": TAIL}
_EARS = {"lear": (4, 6, 7, 9), "rear": (12, 6, 16, 9)}
PASCAL_PIECES = {
    "bird": _EVERY_ANIMAL | {"beak": (4, 14, 8, 16), "lwing": (20, 14, 30, 20), "lleg": FRONT_LEG, "rleg": BACK_LEG},
    "cow": _EVERY_ANIMAL
    | _EARS
    | {"lhorn": (8, 6, 10, 8), "lfuleg": (16, 28, 20, 33), "lflleg": (17, 33, 21, 38), "rblleg": BACK_LEG},
    "dog": _EVERY_ANIMAL
    | _EARS
    | {"muzzle": (4, 13, 10, 18), "nose": (4, 13, 6, 15), "lfleg": FRONT_LEG, "rbpa": (32, 35, 36, 38)},
}

GROUPS = {
    "Quadruped": ["Head", "Body", "Foot", "Tail"],
    "Biped": ["Head", "Body", "Hand", "Foot", "Tail"],
    "Fish": ["Head", "Body", "Fin", "Tail"],
    "Bird": ["Head", "Body", "Wing", "Foot", "Tail"],
    "Snake": ["Head", "Body"],
}
SYNSETS = {"n01494475": "Fish", "n01614925": "Bird", "n01728572": "Snake", "n02099601": "Quadruped"}

RIVAL_CLASSES = {  # By synset: its name, its class and that class's number, and the boxes of its attributes.
    "n01531178": ("Carduelis carduelis", "bird", 9, {"beak": [HEAD], "wings": [TORSO]}),
    "n02099601": ("golden retriever", "dog", 5, {"ears": [HEAD], "floppy-ears": [HEAD], "hairy": [ANIMAL]}),
    "n03100240": ("convertible", "car", 1, {"wheels": [FRONT_LEG, BACK_LEG], "metallic": [ANIMAL]}),
}
RIVAL_ATTRIBUTES = (  # noqa: SIM905
    "long-snout wings wheels text horns floppy-ears ears colored-eyes tail mane beak hairy metallic rectangular wet "
    "long tall patterned"
).split()


def mask_of(*boxes, size=SIZE):
    mask = np.zeros(size[::-1], np.uint8)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = 1
    return mask


def write_pascal_annotation(path, objects):
    """`objects` are pairs of a class and the boxes of its labelled pieces. One with no pieces fills `ANIMAL`."""
    entries = np.empty((1, len(objects)), [(field, object) for field in ("class", "class_ind", "mask", "parts")])
    for number, (name, pieces) in enumerate(objects):
        parts = np.empty((1, len(pieces)), [("part_name", object), ("mask", object)])
        for index, (label, box) in enumerate(pieces.items()):
            parts[0, index] = label, mask_of(box)
        entries[0, number] = name, 1, mask_of(*pieces.values() or [ANIMAL]), parts if pieces else np.zeros((0, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"anno": {"imname": path.stem, "objects": entries}}, do_compression=True)


def write_pascal_part(root, voc="VOCdevkit/VOC2010", lists=True, n_train=8, n_held_out=6):
    """Birds, cows and dogs. The first image of each class also has a person, and a cat with no part labels."""
    listed = {"train": [], "val": []}
    for label, (name, pieces) in enumerate(PASCAL_PIECES.items()):
        for number in range(n_train + n_held_out):
            image = f"2008_{label:03}{number:03}"
            others = [] if number else [("person", {"head": TAIL}), ("cat", {})]
            write_pascal_annotation(root / "Annotations_Part" / f"{image}.mat", [*others, (name, pieces)])
            write_image(root / voc / "JPEGImages" / f"{image}.jpg", label, number, SIZE)
            listed["train" if number < n_train else "val"].append(image)
    if lists:
        (folder := root / voc / "ImageSets" / "Main").mkdir(parents=True)
        for name, images in listed.items():
            (folder / f"{name}.txt").write_text("".join(f"{image}\n" for image in images))
    return root


def part_imagenet_boxes(group):
    limb = "Fin" if group == "Fish" else "Foot"
    boxes = [("Head", HEAD), ("Body", TORSO), (limb, FRONT_LEG), (limb, BACK_LEG), ("Tail", TAIL)]
    return [(part, box) for part, box in boxes if part in GROUPS[group]]


def write_part_imagenet(root, layout="seg", n_train=8, n_validation=2, n_held_out=6):
    """Hammerheads, bald eagles, golden retrievers, and a snake, which is of none of the five groups."""
    folder = root / ("PartImageNet" if layout == "seg" else "partimagenet")
    names = [f"{group} {part}" for group, parts in GROUPS.items() for part in parts]
    categories = [{"id": number, "name": name, "supercategory": name.split()[0]} for number, name in enumerate(names)]
    lists = {split: {"images": [], "annotations": [], "categories": categories} for split in ("train", "val", "test")}
    for label, (synset, group) in enumerate(SYNSETS.items()):
        for number, split in enumerate(["train"] * n_train + ["val"] * n_validation + ["test"] * n_held_out):
            split, file = split if layout == "seg" else list(lists)[label % 3], f"{synset}_{number}.JPEG"
            path = folder / "images" / split / file if layout == "seg" else folder / split / synset / file
            write_image(path, label, number, SIZE)
            images, annotations = lists[split]["images"], lists[split]["annotations"]
            for part, (left, top, right, bottom) in part_imagenet_boxes(group):
                annotations.append(
                    {
                        "id": len(annotations),
                        "image_id": len(images),
                        "category_id": names.index(f"{group} {part}"),
                        "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
                        "bbox": [left, top, right - left, bottom - top],
                        "area": (right - left) * (bottom - top),
                        "iscrowd": 0,
                    }
                )
            images.append({"id": len(images), "file_name": file, "width": SIZE[0], "height": SIZE[1]})
    for split, coco in lists.items():
        path = (folder / "annotations" / split if layout == "seg" else folder) / f"{split}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(coco))
    return root


def encoded_mask(*boxes, size=SIZE):
    """As RIVAL10 has them: a PNG in base64, green on transparent."""
    pixels = mask_of(*boxes, size=size)[..., None] * np.array([0, 128, 0, 255], np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def write_rival10(root, n_train=8, n_held_out=6):
    """Cars, dogs and birds. Every fourth training image is also wet, and every test image is tall."""
    folder = root / "RIVAL10"
    (folder / "meta").mkdir(parents=True)
    mappings = {name: [rival_name, number] for name, rival_name, number, _ in RIVAL_CLASSES.values()}
    synsets = {"n01440764": "Tinca tinca"} | {synset: entry[0] for synset, entry in RIVAL_CLASSES.items()}
    (folder / "meta" / "label_mappings.json").write_text(json.dumps(mappings))
    (folder / "meta" / "wnid_to_class.json").write_text(json.dumps(synsets))
    for label, (synset, (*_, own)) in enumerate(RIVAL_CLASSES.items()):
        for number, split in enumerate(["train"] * n_train + ["test"] * n_held_out):
            stem, images = f"{synset}_{synset}_{number}", folder / split / "ordinary"
            boxes = own | ({"tall": [ANIMAL]} if split == "test" else {} if number % 4 else {"wet": [ANIMAL]})
            write_image(images / f"{stem}.JPEG", label, number, SIZE)
            np.save(images / f"{stem}_attr_labels.npy", [[float(a in boxes) for a in RIVAL_ATTRIBUTES], [0] * 18])
            masks = {name: encoded_mask(*where) for name, where in (boxes | {"entire-object": [ANIMAL]}).items()}
            (images / f"{stem}_attr_dict.pkl").write_bytes(pickle.dumps(masks))
            (folder / split / "entire_object_masks").mkdir(exist_ok=True)
            for path in (images / f"{stem}_merged_mask.JPEG", folder / split / "entire_object_masks" / f"{stem}.JPEG"):
                Image.fromarray(255 * mask_of(ANIMAL)).convert("RGB").save(path)
    return root
