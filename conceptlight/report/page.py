"""report.html: one file that holds its pictures, style and script, and may fetch nothing."""

import base64
import hashlib
import io
from collections.abc import Mapping
from importlib import resources
from itertools import groupby
from typing import Any, NamedTuple

import jinja2
import numpy as np
import yaml
from PIL import Image

from conceptlight import __version__
from conceptlight.arrays import Array
from conceptlight.dotcbm.concept_set import PRESENT
from conceptlight.io.private_paths import without_paths
from conceptlight.report.confusions import hardest_pair
from conceptlight.report.feature_examples import outcome
from conceptlight.report.findings import DOTCBMFindings, Findings, QPMFindings, Rate
from conceptlight.report.names import concept_tags, counted, model_title, short_names
from conceptlight.report.style import compressed
from conceptlight.report.tables import metric_tables
from conceptlight.report.verdict import stored_model, verdict

_LISTED_CONCEPTS = 5  # Of a DOT-CBM's class.
_HEATMAP_BYTES = 30_000


class Embedded(NamedTuple):
    source: str
    size: tuple[int, int]


class _Concept(NamedTuple):
    tag: str
    name: str
    owners: list[int]


class _Feature(NamedTuple):
    outcome: str
    concepts: list[_Concept]


class _ClassRow(NamedTuple):
    images: int
    recall: tuple[float, float, float]
    coverage: tuple[float, float, float]
    mistake: tuple[int, int] | None
    """The class that it is most often taken for, and how often."""
    concepts: list[int]


def lossy(picture: Image.Image, most_bytes: float) -> Embedded:
    return Embedded(f"data:image/webp;base64,{_base64(compressed(picture, 'webp', most_bytes)[1])}", picture.size)


def lossless(picture: Image.Image) -> Embedded:
    file = io.BytesIO()
    picture.save(file, "png", compress_level=3)
    return Embedded(f"data:image/png;base64,{_base64(file.getvalue())}", picture.size)


def html(findings: Findings, figures: Mapping[str, Embedded], features: Mapping[int, Embedded]) -> str:
    folder = resources.files(__package__) / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script, style = ((folder / name).read_text("utf-8") for name in ("report.js", "report.css"))
    assert isinstance(findings, QPMFindings | DOTCBMFindings)
    own = _of_qpm(findings) if isinstance(findings, QPMFindings) else _of_dotcbm(findings)
    text = environment.get_template("report.html").render(
        own,
        findings=findings,
        settings=_settings_to_send_on(findings.config),
        model=model_title(stored_model(findings)),
        verdict=verdict(findings),
        tables=metric_tables(findings),
        figures=figures,
        feature_pictures=features,
        pair=hardest_pair(findings),
        counted=counted,
        version=__version__,
        script=script,
        style=style,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    # A class is named by its folder, whose name need not be valid UTF-8.
    return text.encode(errors="replace").decode()


def _settings_to_send_on(config: str) -> str:
    """Without paths, comments and the name of the W&B account."""
    settings = without_paths(yaml.safe_load(config))
    (settings.get("wandb") or {}).pop("entity", None)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def _of_qpm(findings: QPMFindings) -> dict[str, Any]:
    split, tags = findings.split, concept_tags(findings.split)
    features = [_Feature(outcome(findings, feature), []) for feature in range(len(split.inactive_value))]
    for concept, feature in enumerate(split.concept_feature):
        owners = np.flatnonzero(split.concept_assignment[:, concept]).tolist()
        features[feature].concepts.append(_Concept(tags[concept], findings.concept_names[concept], owners))
    owned = [np.flatnonzero(row).tolist() for row in split.concept_assignment]
    names = short_names(split, findings.concept_names)
    data = {"concepts": names, "feature": split.concept_feature.tolist(), "owned": owned}
    return {"kind": "qpm", "features": features, "classes": _class_rows(findings, owned), "data": data}


def _of_dotcbm(findings: DOTCBMFindings) -> dict[str, Any]:
    weights, has = findings.head_weights, findings.class_concepts >= PRESENT
    ranking = np.argsort(np.where(has, -weights, np.inf), axis=1, kind="stable")[:, :_LISTED_CONCEPTS]
    listed = [own[row[own]].tolist() for own, row in zip(ranking, has, strict=True)]
    # A byte a weight and a bit an entry of the table, since there may be millions of each.
    step = float(np.abs(weights).max()) / 127 or 1
    data = {
        "concepts": list(findings.concept_names),
        "step": step,
        "weights": _base64(np.round(weights / step).astype(np.int8).tobytes()),
        "table": _base64(np.packbits(has, axis=None, bitorder="little").tobytes()),
    }
    gallery = [
        (index, truth, predicted, [(*row[3:6], lossy(row[6], _HEATMAP_BYTES)) for row in rows])
        for (index, truth, predicted), rows in groupby(findings.heatmaps, key=lambda row: row[:3])
    ]
    return {"kind": "dotcbm", "gallery": gallery, "classes": _class_rows(findings, listed), "data": data}


def _class_rows(findings: Findings, concepts: list[list[int]]) -> list[_ClassRow]:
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


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
