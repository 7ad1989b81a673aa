"""Which runs are repeats of one experiment, and their means, spreads and changes against the baseline."""

import json
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self, TypeVar

from conceptlight.errors import InputError, some_of
from conceptlight.io.private_paths import is_path, last_name, without_paths
from conceptlight.methods import model_title, model_titles, registered
from conceptlight.runs.finished_runs import FinishedRun, Metrics
from conceptlight.runs.run_state import (
    CONTENTS,
    DATASET,
    FINGERPRINTS,
    GUIDED_WARNING,
    SEEDED_FINGERPRINTS,
    canonical,
    config_of,
    keeps_old_split,
    read_state,
    settings_across_seeds,
)
from conceptlight.settings import flatten

_DIGEST_LENGTH = 8
_SAME_SIMILARITY = 1e-3  # Two devices differ by less.

T = TypeVar("T")


@dataclass(frozen=True)
class Estimate:
    """`std` is the sample standard deviation, which one value does not have."""

    n: int
    mean: float
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(len(values), statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


@dataclass(frozen=True)
class Score:
    """One metric of one model.

    Attributes:
        difference: From the baseline of the same run, so that what a seed does to both drops out.
        baseline: The baseline's mean over those runs.
    """

    value: Estimate
    difference: Estimate | None = None
    baseline: float | None = None

    @property
    def relative_change(self) -> float | None:
        return self.difference.mean / abs(self.baseline) if self.difference and self.baseline else None


@dataclass(frozen=True)
class Row:
    """A model over the `n` runs that have it. `command` is the one that made it, fit or split."""

    model: str
    command: str
    n: int
    scores: dict[str, Score]

    @property
    def title(self) -> str:
        return model_title(self.model) + " (split)" * (self.command == "split")


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds. `label` holds the settings that tell it from the other groups."""

    settings: dict[str, Any]
    label: dict[str, str]
    runs: list[FinishedRun]
    baseline: str
    rows: list[Row]

    def score(self, model: str, metric: str) -> Score | None:
        """Of one of the models that `fit` made."""
        return next((row.scores.get(metric) for row in self.rows if (row.model, row.command) == (model, "fit")), None)


@dataclass(frozen=True)
class Comparison:
    """`notes` says which runs were left out, and which are not what they may seem."""

    groups: list[Group]
    notes: list[str]

    @classmethod
    def of(cls, runs: Sequence[FinishedRun]) -> Self:
        notes: list[str] = []
        distinct = [first for first, *_ in grouped(runs, lambda run: run.path.resolve())]
        if older := [run.name for run in distinct if DATASET not in run.settings]:
            notes.append(
                f"No fingerprint of the dataset, so not averaged with other splits of it: {some_of(older)}. "
                "Repeating the fit command adds one, without training."
            )
        experiments = list(_experiments(distinct))
        groups = []
        for (settings, repeats), label in zip(
            experiments, labels([(each, runs[0]) for each, runs in experiments]), strict=True
        ):
            kept = _one_a_seed(repeats, notes)
            if sharing := _sharing_a_dense_model(kept):
                notes.append(
                    f"These runs share a dense model, so they are not independent seeds: {some_of(sharing)}. "
                    "Their spread leaves out that of dense training."
                )
            if old := _with_leaks_that_others_lack(kept):
                notes.append(
                    f"These runs were split before copies and groups counted, and the data has some: {some_of(old)}. "
                    "Their figures may look too good. Train them anew, or leave them out."
                )
            if guided := [run.name for run in kept if read_state(run.path).is_guided_by_test]:
                notes.append(f"{some_of(guided)}: {GUIDED_WARNING}")
            baseline = _baseline_of(kept[0])
            splits = _common_splits(kept, notes)
            models = [_with_similarities(run, splits, notes) for run in kept]
            rows = _rows_of_fit(models, baseline) + [_row_of_split(name, kept, baseline) for name in splits]
            groups.append(Group(settings, label, kept, baseline, rows))
        return cls(groups, list(dict.fromkeys(notes + _splits_that_differ_between(groups))))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(metric for group in self.groups for row in group.rows for metric in row.scores))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order in which the keys first appear."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def labels(experiments: Sequence[tuple[Mapping[str, Any], FinishedRun]]) -> list[dict[str, str]]:
    """For each of several settings, the keys that tell it from the others, with their values as text.

    Each comes with a run, whose config.yaml has the values that the settings leave out because they do nothing.
    """
    all_settings = [settings for settings, _ in experiments]
    telling: list[set[str]] = [set() for _ in all_settings]
    for (i, one), (j, other) in combinations(enumerate(all_settings), 2):
        keys = {key for key in {*one, *other} if one.get(key) != other.get(key)}
        if any(key == "method" or key.endswith("class_path") for key in keys):
            keys &= one.keys() & other.keys()  # That the one lacks the other's options goes without saying.
        if any(key.startswith("data.") for key in keys):
            keys -= {DATASET, CONTENTS, *SEEDED_FINGERPRINTS}
        keys -= {CONTENTS} if DATASET in keys else set()
        telling[i] |= keys
        telling[j] |= keys
    values = ({**dict(flatten(config_of(run.path))), **settings} for settings, run in experiments)
    return [
        {key: _as_text(key, own.get(key)) for key in sorted(keys)} for own, keys in zip(values, telling, strict=True)
    ]


def in_words(label: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in label.items())


def _as_text(key: str, value: Any) -> str:
    if is_path(value, key):
        return last_name(value)
    if isinstance(value, str):
        return value[:_DIGEST_LENGTH] if key in FINGERPRINTS or key.startswith("code.") else value
    return json.dumps(without_paths(value, key), ensure_ascii=False)


def _baseline_of(run: FinishedRun) -> str:
    if not (method := registered().get(name := run.settings.get("method", ""))):
        raise InputError(f"{run.path} is a run of an unknown method, {name!r}. Upgrade, or leave that run out.")
    return method.baseline


def _with_leaks_that_others_lack(runs: Sequence[FinishedRun]) -> list[str]:
    old = [run for run in runs if keeps_old_split(run.path)]
    mended = (run for run in runs if run not in old)
    has_some = any(
        "data/left_out_copies" in read_state(run.path).stages.get("data", {}) or _has_subjects(run) for run in mended
    )
    return [run.name for run in old] * has_some


def _has_subjects(run: FinishedRun) -> bool:
    return run.settings.get("data.group") is None and (run.path / "study" / "groups.json").exists()


def _experiments(runs: Sequence[FinishedRun]) -> Iterable[tuple[dict[str, Any], list[FinishedRun]]]:
    def shared(run: FinishedRun) -> dict[str, Any]:
        # Format 1 has no digest of the contents. That of the later runs on these files stands in, if they agree.
        alike = (each.settings for each in runs if each.settings.get(DATASET) == run.settings.get(DATASET))
        known = {each[CONTENTS] for each in alike if CONTENTS in each}
        assumed = {DATASET: run.settings.get("images")} | ({CONTENTS: known.pop()} if len(known) == 1 else {})
        return assumed | settings_across_seeds(run.settings)

    def seeded(run: FinishedRun) -> dict[str, Any]:
        return {key: run.settings.get(key) for key in SEEDED_FINGERPRINTS}

    for alike in grouped(runs, lambda run: canonical(shared(run))):
        # Where one seed gave two splits of the same images, or two sets of keypoints, the data itself differs.
        if any(a.seeds == b.seeds and seeded(a) != seeded(b) for a, b in combinations(alike, 2)):
            for same in grouped(alike, lambda run: canonical(seeded(run))):
                yield shared(same[0]) | seeded(same[0]), same
        else:
            yield shared(alike[0]), alike


def _one_a_seed(runs: Sequence[FinishedRun], notes: list[str]) -> list[FinishedRun]:
    kept = []
    for first, *again in grouped(runs, lambda run: run.seeds):
        kept.append(first)
        notes += [f"{run.name} is left out: it repeats the settings and seed of {first.name}." for run in again]
    return sorted(kept, key=lambda run: run.seeds)


def _sharing_a_dense_model(runs: Sequence[FinishedRun]) -> list[str]:
    origins = [run.dense_origin() for run in runs]
    losses = [run.models.get("dense", {}).get("nll") for run in runs]
    sharing = set()
    for (i, one), (j, other) in combinations(enumerate(runs), 2):
        borrows = one.settings.get("dense.from_run") or other.settings.get("dense.from_run")
        # Once the folders have moved, the path no longer tells. The same loss to the last digit does.
        has_same_loss = borrows and losses[i] is not None and losses[i] == losses[j]
        if origins[i] == origins[j] or has_same_loss or one.settings.get("dense.epochs") == 0:
            sharing |= {i, j}
    return [runs[i].name for i in sorted(sharing)]


def _rows_of_fit(runs: Sequence[Mapping[str, Metrics]], baseline: str) -> list[Row]:
    rows = []
    for model in dict.fromkeys([*model_titles(), *(model for run in runs for model in run)]):
        if having := [run for run in runs if model in run]:
            repeats = [(run[model], {} if model == baseline else run.get(baseline, {})) for run in having]
            rows.append(Row(model, "fit", len(having), _scores(repeats)))
    return rows


def _row_of_split(name: str, runs: Sequence[FinishedRun], baseline: str) -> Row:
    repeats = [
        (run.splits[name].metrics, run.models.get(baseline, {}) | run.splits[name].of_fits_models.get(baseline, {}))
        for run in runs
    ]
    return Row(name, "split", len(runs), _scores(repeats))


def _with_similarities(run: FinishedRun, splits: Sequence[str], notes: list[str]) -> dict[str, Metrics]:
    """The models of `fit`, with what those splits have measured of them and `fit` has not."""
    models = {model: dict(metrics) for model, metrics in run.models.items()}
    for name in splits:
        disagreeing = {
            metric
            for model, metrics in run.splits[name].of_fits_models.items()
            for metric, value in metrics.items()
            if not math.isclose(models.setdefault(model, {}).setdefault(metric, value), value, abs_tol=_SAME_SIMILARITY)
        }
        notes += [
            f"The split {name} measures {metric} in another way than the rows above it: compare only its change."
            for metric in sorted(disagreeing)
        ]
    return models


def _common_splits(runs: Sequence[FinishedRun], notes: list[str]) -> list[str]:
    """Only what every run has, since a mean over some of the seeds would stand beside means over all of them."""
    names = []
    for name in dict.fromkeys(name for run in runs for name in run.splits):
        if lacking := [run.name for run in runs if name not in run.splits]:
            notes.append(
                f"The split {name} is left out: {len(runs) - len(lacking)} of {len(runs)} runs have it. "
                f"Run the split command on {some_of(lacking)}."
            )
        elif other := next((run for run in runs if run.splits[name].settings != runs[0].splits[name].settings), None):
            notes.append(
                f"The split {name} is left out: its settings differ between {runs[0].name} and {other.name}. "
                "Run the same split command on each."
            )
        else:
            names.append(name)
    return names


def _splits_that_differ_between(groups: Sequence[Group]) -> list[str]:
    """Rows of one name in two tables look like one method."""
    shown = [(row.model, group.runs[0]) for group in groups for row in group.rows if row.command == "split"]
    return [
        f"The split {name} has other settings in {other.name} than in {first.name}."
        for (name, first), *others in grouped(shown, lambda each: each[0])
        if (other := next((run for _, run in others if run.splits[name].settings != first.splits[name].settings), None))
    ]


def _scores(repeats: Sequence[tuple[Metrics, Metrics]]) -> dict[str, Score]:
    """From each run's metrics of the model and of the baseline. Not every run need have every metric."""
    scores = {}
    for metric in dict.fromkeys(metric for own, _ in repeats for metric in own):
        value = Estimate.of([own[metric] for own, _ in repeats if metric in own])
        if pairs := [(own[metric], base[metric]) for own, base in repeats if metric in own and metric in base]:
            difference = Estimate.of([own - base for own, base in pairs])
            scores[metric] = Score(value, difference, statistics.fmean(base for _, base in pairs))
        else:
            scores[metric] = Score(value)
    return scores
