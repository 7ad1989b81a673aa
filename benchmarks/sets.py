"""What splitting, clustered thresholds and CHiQPM do to the sets, from the runs of `benchmarks.four_datasets`.

python -m benchmarks.sets DATA QPM_RUNS CHIQPM_RUNS
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.draws import Pool
from conceptlight.arrays import Array, row_cosines
from conceptlight.conformal.evaluation import coherence_sums
from conceptlight.conformal.tuning import ALPHAS
from conceptlight.qpm.interpretability import structural_grounding
from conceptlight.qpm.study import QPMStudy
from conceptlight.serving.model_folder import read_model


def by_dataset(folder: Path) -> dict[str, list[Path]]:
    runs = dict[str, list[Path]]()
    for file in sorted(folder.glob("*/metrics.json")):
        runs.setdefault(file.parent.name.rsplit("-", 1)[0], []).append(file.parent)
    return runs


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*titles: str) -> None:
    print(f"\n| | {' | '.join(titles)} |\n|---|{'---|' * len(titles)}")


def listed(values: Iterable[float], style: str = ".2f") -> str:
    return ", ".join(format(value, style) for value in values)


def splitting(datasets: dict[str, list[Path]]) -> None:
    header("Reach by seed", "MonoQPM's sets against the QPM's", "With the whole split, as in the paper")
    for name, runs in datasets.items():
        plain, fitted, whole = (
            np.mean([Pool.of(run, *how).sizes(None, ALPHAS) for run in runs], axis=0)
            for how in (("qpm", None), ("monoqpm", None), ("monoqpm", 1.0))
        )
        reaches = (QPMStudy(run / "study").tuning("monoqpm").reach for run in runs)
        row(f"`{name}`", listed(reaches, "g"), *(listed(each / plain - 1, "+.1%") for each in (fitted, whole)))


def class_coverage(pool: Pool, clustered: bool) -> list[float]:
    """At alpha 0.1: the size, and the coverage of the worst class and of the worst tenth, each over all draws."""
    covered, counts, sizes = 0.0, 0.0, []
    for rows, (sets,) in pool.draws(None, [0.1], clustered=clustered):
        labels = pool.labels[rows]
        covered += np.bincount(labels, sets[np.arange(len(rows)), labels], sets.shape[1])  # type: ignore[assignment]
        counts += np.bincount(labels, minlength=sets.shape[1])  # type: ignore[assignment]
        sizes.append(sets.sum(axis=1).mean())
    rising = np.sort(np.divide(covered, counts))
    return [float(np.mean(sizes)), rising[0], rising[: -(-len(rising) // 10)].mean()]


def clustering(datasets: dict[str, list[Path]]) -> None:
    header("One threshold", "Clustered")
    for name, runs in datasets.items():
        pools = [Pool.of(run, "monoqpm") for run in runs]
        means = (np.mean([class_coverage(pool, each) for pool in pools], axis=0) for each in (False, True))
        row(f"`{name}`", *("{:.2f}, {:.0%}, {:.0%}".format(*each) for each in means))


def sizes_and_coherence(pool: Pool, score: str, similarity: Array, is_known: Array) -> Array:
    """[2, alphas]. Coherence counts the pairs of classes whose similarity `is_known`."""
    sums, sizes = np.zeros((len(ALPHAS), 2)), []
    for _, sets in pool.draws(score, ALPHAS):
        sums += [coherence_sums(each & is_known, similarity) for each in sets]
        sizes.append(sets.sum(axis=2).mean(axis=1))
    return np.array([np.mean(sizes, axis=0), sums[:, 0] / np.where(sums[:, 1], sums[:, 1], np.nan)])


def chiqpm(data: Path, plain: dict[str, list[Path]], own: dict[str, list[Path]]) -> None:
    header("Model", "Accuracy", "Structural grounding", "Score", "Sizes", "Coherence")
    for name, runs in own.items():
        names, similarity = (
            read_model(runs[0] / "model").class_names,
            QPMStudy(runs[0] / "study").truth().set_similarity,
        )
        attributes = _attributes(names, data)
        is_bird = np.asarray(attributes.any(axis=1))
        is_known, similarity = (is_bird, row_cosines(attributes)) if similarity is None else (~is_bird, similarity)
        for title, each, score in (
            ("QPM", plain[name], "thr"),
            ("CHiQPM", runs, "thr"),
            ("CHiQPM", runs, "hierarchical"),
        ):
            pools, assignments = (
                [Pool.of(run, "monoqpm") for run in each],
                [QPMStudy(run / "study").concepts().assignment for run in each],
            )
            grounding = [
                structural_grounding(one[is_bird], attributes[is_bird]) for one in assignments if is_bird.any()
            ]
            sizes, coherence = np.mean(
                [sizes_and_coherence(pool, score, similarity, is_known) for pool in pools], axis=0
            )
            accuracy, grounded = (
                np.mean([pool.accuracy for pool in pools]),
                f"{np.mean(grounding):.2f}" if grounding else "",
            )
            row(f"`{name}`", title, f"{accuracy:.1%}", grounded, score, listed(sizes), listed(coherence, ".3f"))


def _attributes(names: list[str], data: Path) -> Array:
    """[C, A], and zeros for a class that is no bird. A folder of CUB is named by its class's number."""
    (file,) = (data / "birds100").glob("*/attributes/class_attribute_labels_continuous.txt")
    every = np.loadtxt(file)
    numbered = {name: every[int(name[:3]) - 1] for name in names if name[:3].isdecimal() and name[3] == "."}
    return np.array([numbered.get(name, 0 * every[0]) for name in names])


def main(data: Path, plain: Path, own: Path) -> None:
    splitting(by_dataset(plain))
    clustering(by_dataset(plain))
    chiqpm(data, by_dataset(plain), by_dataset(own))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 4 else sys.exit(__doc__)
