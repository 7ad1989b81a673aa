"""Findings for the report's tests: the real splitter and conformal code on generated codes and logits."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.stats import binomtest

from conceptlight import conformal
from conceptlight.dotcbm.places import of_a_part
from conceptlight.dotcbm.report.findings import DOTCBMFindings
from conceptlight.dotcbm.report.pictures import ConceptExamples, GalleryImage, Sighting
from conceptlight.naming.born import BornNames
from conceptlight.qpm.concept_names import named_concepts
from conceptlight.qpm.concepts import ConceptSplit
from conceptlight.qpm.report.findings import QPMFindings
from conceptlight.qpm.report.gallery import TrainingImages
from conceptlight.report.findings import ClassResults, Curve, Rate
from conceptlight.review.rows import Review, Row
from conceptlight.runs.study import HeldOut
from conceptlight.serving.examples import Example
from conceptlight.serving.name_tables import Names
from splitters import MonoQPMSplitter

HOSTILE = [
    "<script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "=1+1",
    "a/b",
    "50%_x",
    "$x$",
    "_$\\broken{$ {{ 7 * 7 }}",
    "W" * 300,
    "Чайка évoluée",
    "海鸥 نورس",
]
PHOTO = Path(__file__).parents[1] / "fixtures/format1/images/0.png"
WIDTHS = [8, 12, 16, 12]
SCORES = ("thr", "aps")


def class_names(count, hostile=False):
    kinds = itertools.cycle(["Gull", "Black footed Albatross", "Chevrolet Silverado 1500 Extended Cab", "Wren"])
    names = [f"{kind} {index}" for index, kind in zip(range(count), kinds, strict=False)]
    return [*HOSTILE, *names[len(HOSTILE) :]][:count] if hostile else names


def picture(seed, side=96):
    """Grain at several scales, which compresses about as badly as a photograph."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side)) for n in (4, 48)]
    image = Image.blend(*layers, 0.3)
    ImageDraw.Draw(image).ellipse((side // 3, side // 3, side // 2, side // 2), fill="white")
    return image


def spots(rows, count, side=8):
    """[rows, count, side, side]: maps with one peak each, whose place follows from the row and the map's number."""
    places = np.add.outer(3 * np.array(rows), 7 * np.arange(count)) % side**2
    return np.eye(side**2, dtype=np.float32)[places].reshape(len(rows), count, side, side)


def qpm_findings(n_classes=12, n_features=6, per_class=2, hostile=False, n_train=20, n_test=20):
    """Classes alternate between two origins, which the codes tell apart. A hostile one has two parts, and names."""
    random = np.random.default_rng(0)
    assignment, seen = np.zeros((n_classes, n_features), bool), set()
    for row in assignment:
        while (chosen := frozenset(random.choice(n_features, per_class, replace=False))) in seen:
            pass
        seen.add(chosen)
        row[list(chosen)] = True

    def images(count):
        labels = np.repeat(np.arange(n_classes), count)
        return labels, (3 * assignment[labels] - 1 + random.normal(0, 1, (len(labels), n_features))).astype(np.float32)

    labels, features = images(n_train)
    centres = 0.7 * random.normal(size=(2, sum(WIDTHS)))[np.arange(n_classes) % 2]
    centres += 0.25 * random.normal(size=centres.shape)
    codes = centres[labels] + random.normal(size=(len(labels), sum(WIDTHS)))
    split = MonoQPMSplitter(max_concepts=6).split(codes, WIDTHS, labels, features, assignment)
    held_out = images(n_test // 2), images(n_test)
    qpm = ConceptSplit.unsplit(assignment).logits
    models = {
        "dense": lambda each: 1.5 * qpm(each),
        "qpm": qpm,
        "ward1": lambda each: (qpm(each) + split.logits(each)) / 2,
        "ward2": lambda each: 1.1 * split.logits(each),
        "monoqpm": split.logits,
    }
    common = _common(class_names(n_classes, hostile), models, held_out, len(labels))
    metrics = common["metrics"]
    metrics |= {"qpm/concepts_per_feature": 1, "monoqpm/concepts_per_feature": len(split.concept_feature) / n_features}
    metrics |= {"qpm/gt_concept_similarity": 0.5, "monoqpm/gt_concept_similarity": 0.98, "qpm/sid5": 0.83}
    counts, temperatures = np.linspace(1, 4, 13), np.geomspace(0.25, 4, 9)
    whole = {score: metrics[f"qpm/{score}_fuzziness"] for score in SCORES}
    parts = [feature % 2 for feature in range(n_features)] if hostile else None
    born = BornNames([None, HOSTILE[5]], [HOSTILE[0], *[None] * (n_features - 1)], [0.7] * n_features, HOSTILE[1])
    concepts = named_concepts(split, Names(parts={"0": HOSTILE[7]}), parts, born if hostile else None)
    return QPMFindings(
        **common,
        split=split,
        concepts=concepts,
        concept_names=[each.name for each in concepts],
        training=TrainingImages(labels, features, picture, partial(spots, count=n_features), partial(spots, count=2)),
        test_labels=held_out[1][0],
        test_features=held_out[1][1],
        origins=np.resize(["_<b>$x$", "cars"] if hostile else ["birds", "cars"], n_classes),
        ward_sweep={score: Curve(counts, own * (0.9 + 0.1 * (counts - 2) ** 2)) for score, own in whole.items()},
        temperatures={s: Curve(temperatures, own * (1 + np.log(temperatures) ** 2 / 9)) for s, own in whole.items()},
    )


def dotcbm_findings(n_classes=12, n_concepts=10, hostile=False, n_test=20):
    random = np.random.default_rng(0)
    table = (random.random((n_classes, n_concepts)) < max(0.05, 4 / n_concepts)).astype(np.float32)
    weights = 2 * (table - table.mean(axis=0)) + random.normal(0, 0.1, table.shape).astype(np.float32)

    def images(count):
        labels = np.repeat(np.arange(n_classes), count)
        noise = random.standard_normal((len(labels), n_concepts), np.float32)
        return labels, table[labels] + 0.15 * n_concepts**0.4 * noise

    def head(activations):
        return activations @ weights.T - table.sum(axis=1)

    names = class_names(n_classes, hostile)
    concepts = [f"has wing pattern {index}" for index in range(n_concepts)]
    concepts = [*HOSTILE, *concepts[len(HOSTILE) :]][:n_concepts] if hostile else concepts
    models = {"probe": lambda each: 2 * head(each), "dotcbm": head}
    common = _common(names, models, (images(n_test // 2), images(n_test)), 20 * n_classes)
    own = {"concept_accuracy": 0.9, "majority_concept_accuracy": 0.6, "corrected_10_accuracy": 0.95}
    for kind, value in {"": 0.8, "prior_": 0.3}.items():
        own |= {f"{kind}{key}{part}": value for key in ("pointing", "map", "miou") for part in ("", "_left_wing")}
    common["metrics"] |= {f"dotcbm/{key}": value for key, value in own.items()}
    corrected = np.linspace(0, n_concepts, 6).round()
    return DOTCBMFindings(
        **common,
        concept_names=concepts,
        concept_parts=["left_wing"] * n_concepts,
        places=[of_a_part("left_wing", j > 1, j * 0.9) for j in range(n_concepts)],
        class_concepts=table,
        head_weights=weights,
        gallery=[
            GalleryImage(
                image,
                names[image],
                names[0],
                picture(image),
                [Sighting(j, 0.9, picture(j) if j else None) for j in range(4)],
            )
            for image in range(2)
        ],
        examples=[
            ConceptExamples([Example(PHOTO, name, name, np.eye(4)) for name in names[: 1 + j % 3]], [])
            for j in range(n_concepts)
        ],
        interventions={
            order: Curve(corrected, 1 - 0.3 * (1 - corrected / n_concepts) ** power)
            for order, power in {"random": 1, "uncertain": 3}.items()
        },
    )


def held_out(n_classes=25, n_images=600):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=2 * n_images)
    logits = rng.normal(size=(2 * n_images, n_classes)) + 2 * np.eye(n_classes)[labels]
    logits, labels = torch.tensor(logits), torch.tensor(labels)
    return HeldOut(logits[:n_images], labels[:n_images], logits[n_images:], labels[n_images:])


def rate(hits, counts):
    intervals = [
        binomtest(int(hit), int(count)).proportion_ci(method="wilson") if count else (np.nan, np.nan)
        for hit, count in zip(hits, counts, strict=True)
    ]
    return Rate(hits / np.where(counts, counts, np.nan), *np.transpose(intervals))


def _common(names, models, held_out, n_train):
    """The last model is the stored one."""
    (calibration_labels, calibration_features), (labels, features) = held_out
    metrics, set_sizes, coverages = {}, {}, np.linspace(0.8, 0.99, 12)
    for model, logits_of in models.items():
        calibration_logits, logits = logits_of(calibration_features), logits_of(features)
        metrics[f"{model}/accuracy"] = float(np.mean(logits.argmax(axis=1) == labels))
        set_sizes[model] = {}
        for score in SCORES:
            result = conformal.evaluate(calibration_logits, calibration_labels, logits, labels, score)
            keys = ("fuzziness", "ace", "coverage", "set_size")
            metrics |= {f"{model}/{score}_{key}": getattr(result, key) for key in keys}
            set_sizes[model][score] = Curve(coverages, result.set_size * (0.1 / (1 - coverages)) ** 0.8)
    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, logits.argmax(axis=1)), 1)
    counts = confusion.sum(axis=1)
    covered = np.random.default_rng(0).binomial(counts, 0.9)
    return {
        "title": "<b>generated</b>" if names[0] == HOSTILE[0] else "generated",
        "class_names": names,
        "images": {"train": n_train, "calibration": len(calibration_labels), "test": len(labels)},
        "skipped_images": 0,
        "alpha": 0.1,
        "metrics": metrics,
        "models": list(models),
        "spread": {key: 0.02 * value for key, value in metrics.items() if "accuracy" not in key},
        "classes": ClassResults(confusion, rate(confusion.diagonal(), counts), rate(covered, counts)),
        "set_sizes": set_sizes,
        "review": Review(
            suspect_labels=[Row(3, "/far/a.png", names[1], "train", 0, 1, 2.0, names[0])],
            mistakes=[Row(row, "/far/b.png", f"{row}.png", "test", 1, 0, 1.0, lambda: "why") for row in range(20)],
        ),
        "open_reviewed": picture,
        "training_counts": np.full(len(names), n_train // len(names)),
        "config": f"data:\n  classes: [{names[0]!r}]\nseed_everything: 0\n",
    }
