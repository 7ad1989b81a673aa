"""The problems of a dataset that only its files show."""

from collections.abc import Iterable, Iterator

from conceptlight.progress import progress_bar
from datamodules.catalog import Sample
from datamodules.checks.problems import Problem, none_is_readable
from datamodules.checks.scan import Scan
from datamodules.synthetic.shortcut import OnPlainColour


def of_the_files(samples: Iterable[Sample], scan: Scan) -> Iterator[Problem]:
    """`scan` is that of the samples' listing."""
    samples = [sample for sample in samples if sample.split != "shifted"]
    if unreadable := [scan.unreadable[sample.row] for sample in samples if sample.row in scan.unreadable]:
        template = "These images cannot be read: <items>. Replace or remove them, or pass --data.skip_unreadable true."
        are_all = len(unreadable) == len(samples) > 3
        yield none_is_readable(unreadable) if are_all else Problem("unreadable", True, template, unreadable)
    masked = [sample.picture for sample in samples if isinstance(sample.picture, OnPlainColour)]
    for picture in progress_bar("checking masks", masked, unit="image"):
        picture.annotation.mask()
