"""Keypoints as annotation tools export them: COCO's JSON, CVAT's XML and Label Studio's JSON."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from conceptlight.errors import InputError, first_line
from conceptlight.io.images import has_image_name, upright_size
from conceptlight.io.limits import MOST_PARSED_BYTES
from conceptlight.io.table_rows import read_json, read_text
from datamodules.custom.folder_labels import Keypoint, part_name
from datamodules.custom.named_files import NamedFiles

_KEY = "data.keypoints"
_PERCENT = (100.0, 100.0)


class _Marked(NamedTuple):
    image: str
    size: tuple[float, float]
    """Of the image as the tool had it, which may be a smaller copy. 0 if the file does not say."""
    keypoints: list[Keypoint]


def read_export(path: Path, root: Path, names: Mapping[str, str]) -> dict[str, list[Keypoint]] | None:
    """The keypoints in pixels, or None if the file is no such export.

    Args:
        names: What to call each image in the result, by its absolute path.
    """
    try:
        if (found := _parsed(path)) is None:
            return None
        marked = [each for each in found if each.keypoints]
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ElementTree.ParseError) as error:
        reason = f"{type(error).__name__}: {first_line(error):.80}"
        raise InputError(f"{path} is not a whole export of keypoints ({reason}). Export it again.") from error
    if not marked:
        raise InputError(
            f"{path} has no visible keypoint. Export points as COCO Keypoints, as CVAT for images, or as Label "
            f"Studio's JSON, or unset {_KEY}."
        )
    locate = NamedFiles(root).locator([os.path.normpath(root), str(path.parent)], [each.image for each in marked])
    keypoints = dict[str, list[Keypoint]]()
    for each in marked:
        try:
            file = os.path.abspath(locate(each.image, "", ""))  # noqa: PTH100
        except LookupError as error:
            raise InputError(f"{path}: {error}. Give the path from data.root.") from error
        if file not in names:
            raise InputError(f"{path} marks {each.image!r:.200}, which is not among the images under {root}.")
        keypoints.setdefault(names[file], []).extend(_in_pixels(each, Path(file), path))
    return keypoints


def _parsed(path: Path) -> Iterator[_Marked] | None:
    if path.suffix.lower() == ".xml":
        return _of_cvat(ElementTree.fromstring(read_text(path, _KEY, MOST_PARSED_BYTES)))
    content = read_json(path, _KEY, MOST_PARSED_BYTES) if path.suffix.lower() == ".json" else None
    if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
        return _of_coco(content)
    tasks = content if isinstance(content, list) else [content]
    is_label_studio = any(isinstance(task, dict) and ("annotations" in task or any(_points_in(task))) for task in tasks)
    return _of_label_studio(tasks) if is_label_studio else None


def _of_coco(content: dict[str, Any]) -> Iterator[_Marked]:
    """Visibility 1 is a point that is hidden, and 2 one that is in sight. Some tools write only 1."""
    images, kinds = ({each["id"]: each for each in content[key]} for key in ("images", "categories"))
    notes = [note for note in content["annotations"] if note.get("keypoints")]
    in_sight = max((flag for note in notes for flag in note["keypoints"][2::3]), default=1) or 1
    for note in notes:
        image, kind, values = images[note["image_id"]], kinds[note["category_id"]], note["keypoints"]
        points = zip(values[::3], values[1::3], values[2::3], strict=True)
        named = zip(kind.get("keypoints") or [kind["name"]] * (len(values) // 3), points, strict=True)
        own = [(name, (float(x), float(y))) for name, (x, y, flag) in named if flag == in_sight]
        yield _Marked(image["file_name"], (float(image.get("width") or 0), float(image.get("height") or 0)), own)


def _of_cvat(document: ElementTree.Element) -> Iterator[_Marked]:
    """Points may stand alone or in a skeleton."""
    for image in document.findall("image"):
        shapes = (each for each in image.iter("points") if "1" not in (each.get("outside"), each.get("occluded")))
        pairs = (
            (each.attrib["label"], pair.split(",")) for each in shapes for pair in each.attrib["points"].split(";")
        )
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        yield _Marked(image.attrib["name"], size, [(name, (float(x), float(y))) for name, (x, y) in pairs])


def _of_label_studio(tasks: list[Any]) -> Iterator[_Marked]:
    """Of its JSON or its JSON-MIN. The last annotation of a task counts, and a model's predictions do not."""
    for task in tasks:
        notes = [note for note in task.get("annotations", [task]) if not note.get("was_cancelled")]
        texts = [each for each in task.get("data", task).values() if isinstance(each, str)]
        image = next((each for each in texts if has_image_name(each) or has_image_name(each.partition("?")[0])), "")
        points = _points_in(notes[-1].get("result", notes[-1])) if notes else ()
        own = [(name, (float(each["x"]), float(each["y"]))) for each in points for name in each["keypointlabels"]]
        yield _Marked(image, _PERCENT, own)


def _points_in(value: Any, depth: int = 3) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "keypointlabels" in value:
        yield value
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _points_in(each, depth - 1)


def _in_pixels(marked: _Marked, image: Path, source: Path) -> list[Keypoint]:
    """A pair such as left_wing and right_wing becomes one part, as in a concept's name."""
    width, height = upright_size(image)
    across, down = marked.size if all(marked.size) else (width, height)
    if marked.size is not _PERCENT and abs(across * height / (down * width) - 1) > 0.05:
        raise InputError(
            f"{source} marks {image} at a size of {across:g} x {down:g}, but it has {width} x {height} when upright. "
            "Mark the image as it is, not a turned or cropped copy."
        )
    names = (part_name(re.sub(r"[_-]", " ", str(name))) for name, _ in marked.keypoints)
    return [
        (re.sub(r"^(left|right) | (left|right)$", "", name), (x * width / across, y * height / down))
        for name, (_, (x, y)) in zip(names, marked.keypoints, strict=True)
    ]
