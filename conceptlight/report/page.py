"""report.html: one file that holds its pictures, style and script, and may fetch nothing."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
import yaml
from PIL import Image

from conceptlight import __version__
from conceptlight.arrays import Array
from conceptlight.io.private_paths import without_paths
from conceptlight.methods import model_title
from conceptlight.report import crops
from conceptlight.report.confusions import hardest_pair
from conceptlight.report.findings import Findings, Rate
from conceptlight.report.style import compressed
from conceptlight.report.tables import metric_tables
from conceptlight.report.verdict import by_question
from conceptlight.report.words import counted
from conceptlight.review.rows import KINDS, Row

TEMPLATES = resources.files(__package__) / "templates"

_FIGURE_BYTES = 500_000
_MOST_REVIEWED, _REVIEWED_SIDE, _REVIEWED_BYTES = 12, 256, 10_000


class Embedded(NamedTuple):
    source: str
    size: tuple[int, int]


class _ClassRow(NamedTuple):
    images: int
    recall: tuple[float, float, float]
    coverage: tuple[float, float, float]
    mistake: tuple[int, int] | None
    """The class that it is most often taken for, and how often."""
    concepts: Sequence[int]


def lossy(picture: Image.Image, most_bytes: float) -> Embedded:
    return Embedded(f"data:image/webp;base64,{as_base64(compressed(picture, 'webp', most_bytes)[1])}", picture.size)


def sharp(picture: Image.Image) -> Embedded:
    """Lossless, unless that takes too much room, as photographs do."""
    file = io.BytesIO()
    picture.save(file, "png", compress_level=3)
    if file.tell() > _FIGURE_BYTES:
        return lossy(picture, _FIGURE_BYTES)
    return Embedded(f"data:image/png;base64,{as_base64(file.getvalue())}", picture.size)


def html(findings: Findings, figures: Mapping[str, Embedded], features: Mapping[int, Embedded]) -> str:
    own = findings.sections()
    files = [
        *(TEMPLATES / name for name in ("components.css", "components.js", "report.html", "report.css", "report.js")),
        own.folder / "page.html",
        own.folder / "page.js",
    ]
    sources = {file.name: file.read_text("utf-8") for file in files}
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(sources),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "\n".join(sources[name] for name in ("components.js", "report.js", "page.js"))
    text = environment.get_template("page.html").render(
        own.values,
        data={**own.data, **_for_the_script(findings), "listed": [[*map(int, each)] for each in own.listed]},
        classes=_class_rows(findings, own.listed),
        findings=findings,
        settings=_settings_to_send_on(findings.config),
        model=model_title(findings.method.stored_model),
        verdict=by_question(findings),
        review_kinds=KINDS,
        tables=metric_tables(findings),
        figures=figures,
        feature_pictures=features,
        counted=counted,
        version=__version__,
        script=script,
        style=sources["components.css"] + sources["report.css"],
        script_hash=as_base64(hashlib.sha256(script.encode()).digest()),
    )
    # A class is named by its folder, whose name need not be valid UTF-8.
    return text.encode(errors="replace").decode()


def _for_the_script(findings: Findings) -> dict[str, Any]:
    names, confusion = findings.class_names, findings.classes.confusion

    def described(row: Row) -> dict[str, Any]:
        assert findings.open_reviewed is not None
        images = (findings.open_reviewed(each) for each in (row.image, row.twin) if each is not None)
        pictures = [lossy(crops.fitted_into(each, _REVIEWED_SIDE), _REVIEWED_BYTES).source for each in images]
        return {"name": row.name, "label": names[row.label], "reason": row.reason, "pictures": pictures}

    return {
        "names": list(names),
        "pair": [*map(int, hardest_pair(findings))],
        "mistakes": {f"{a} {b}": int(confusion[a, b]) for a, b in np.argwhere(confusion).tolist() if a != b},
        "review": {kind: [*map(described, findings.review.of(kind)[:_MOST_REVIEWED])] for kind in KINDS},
    }


def _settings_to_send_on(config: str) -> str:
    """Without paths, comments and the name of the W&B account."""
    settings = without_paths(yaml.safe_load(config))
    (settings.get("wandb") or {}).pop("entity", None)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _class_rows(findings: Findings, concepts: Sequence[Sequence[int]]) -> list[_ClassRow]:
    results, counts = findings.classes, findings.classes.counts
    mistakes: Array = results.confusion * ~np.eye(len(counts), dtype=bool)

    def of(rate: Rate, label: int) -> tuple[float, float, float]:
        return rate.value[label], rate.low[label], rate.high[label]

    return [
        _ClassRow(
            int(counts[label]),
            of(results.recall, label),
            of(results.coverage, label),
            (int(row.argmax()), int(row.max())) if row.any() else None,
            concepts[label],
        )
        for label, row in enumerate(mistakes)
    ]


def as_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
