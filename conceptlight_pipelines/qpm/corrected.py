"""What corrections mean for a QPM of any kind: which bans hold, and which names its concepts inherit."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from conceptlight import inference
from conceptlight.arrays import Array
from conceptlight.corrections.lineage import Generation, Lineage, successors
from conceptlight.corrections.standing import Ban, Standing, by_numbers
from conceptlight.errors import InputError, some_of
from conceptlight.qpm.stored import StoredQPM
from conceptlight.qpm.study import QPMStudy
from conceptlight.runs.run_files import has_a_model
from conceptlight.serving.name_tables import Names
from conceptlight_pipelines.refit.earlier import Earlier
from conceptlight_pipelines.refit.images import CorrectedImages
from datamodules.catalog import Sample
from datamodules.redealing import NEW
from datamodules.synthetic.pasted import Lottery

log = logging.getLogger("conceptlight")

_MOST_DONORS, _MOST_PASTED = 64, 2000
_IMAGES_AT_ONCE = 16


class CorrectedQPM:
    def __init__(self, images: CorrectedImages) -> None:
        self.images, self.plan, self.data = images, images.plan, images.data

    @cached_property
    def earlier(self) -> StoredQPM | None:
        """The model that is refitted, if it is a QPM."""
        earlier = self.plan.earlier
        if earlier is None or earlier.state.settings.get("method") != "qpm":
            return None
        assert isinstance(earlier.model, StoredQPM)
        return earlier.model

    @cached_property
    def standing(self) -> Standing:
        lineage = self.plan.earlier.lineage if self.plan.earlier and self.earlier else Lineage()
        standing = by_numbers(self.plan.for_method("qpm"), lineage, self.plan.source)
        before, now = set(self.earlier.class_names if self.earlier else ()), set(self.data.listing.catalog.class_names)
        if now - before and (lost := sorted({name for ban in standing.bans for name in ban.classes} & (before - now))):
            raise InputError(
                f"{self.plan.source} bans a concept of {some_of(lost, 3)}, which may have been renamed. The ban would "
                "then lapse. Keep the old name, and rename it in class_names. If it is gone, add the new classes later."
            )
        return standing

    @cached_property
    def earlier_names(self) -> Names:
        """Those of its own tables, under those of the corrections. Each concept's stands under its own tag."""
        assert self.earlier is not None
        assert self.plan.earlier is not None
        own, concepts = self.plan.earlier.own_names, self.earlier.concept_list()
        by_tag = {
            c.wording.tag: own.concepts.get(c.wording.tag) or own.concepts.get(str(c.feature), "") for c in concepts
        }
        return replace(own, concepts=by_tag).under(replace(self.standing.names, classes=self.images.class_names()))

    def labels_of(self, ban: Ban) -> list[int]:
        names = self.data.catalog.class_names
        return [label for label, name in enumerate(names) if name in ban.classes or ban.feature is None]

    def names(self, model: StoredQPM, features: Array, run: Path, keeps_parts: bool) -> Names:
        """For the new model, whose training `features` [N, K] tell which concepts live on. This stores the lineage."""
        if not (self.plan.earlier and (old := self.earlier)):
            return self.images.inherited_class_names().under(Names(self.images.class_names()))
        rows = self.images.rows_in_earlier(self.data.catalog.of("train"))
        theirs = QPMStudy(self.plan.earlier.path / "study").training().features
        became = successors(
            Generation(old.concept_list(), old.class_names, theirs[rows[rows != NEW]]),
            Generation(model.concept_list(), model.class_names, features[rows != NEW]),
            keeps_parts,
        )
        became |= {tag: [] for tag in self.standing.banned_concepts}
        self.plan.earlier.lineage.then(became, keeps_parts).write(run)

        before = self.earlier_names
        concepts = {tag: name for key, name in before.concepts.items() for tag in became[key]}
        lost = {*before.concepts.values(), *self.standing.gone} - {*concepts.values(), ""}
        lost |= set() if keeps_parts else set(before.parts.values())
        if lost:
            log.warning("These names have no concept or part in the new model: %s.", some_of(sorted(lost), 20))
        n_kept = sum(map(bool, became.values()))
        log.info("  %d of the %d concepts of %s live on", n_kept, len(became), self.plan.earlier.path)
        return Names(before.classes, before.parts if keeps_parts else {}, concepts)

    def check_maps(self) -> None:
        """For a backbone without parts."""
        for ban in self.standing.bans:
            if ban.feature is None:
                raise InputError(f"{self.plan.source} bans a part, and this QPM has none. Set parts.count.")
            if not has_a_model(ban.run):
                raise InputError(
                    f"{self.plan.source} bans a concept of {ban.run}, which is gone. Without parts, only that run "
                    "knows where the concept is. Restore it, or remove the ban."
                )

    @cached_property
    def pasted(self) -> list[Sample]:
        """Further training images for a backbone without parts: in each, another class shows a banned concept."""
        samples, runs, found = self.data.catalog.of("train"), dict[Path, Earlier](), list[Sample]()
        lottery = Lottery(samples)
        for ban in self.standing.bans:
            model = runs.setdefault(ban.run, Earlier(ban.run, self.plan.trusts_code)).model
            owners = self.labels_of(ban)
            if not (rows := sorted(set(lottery.donors(np.isin(lottery.labels, owners) * 1.0, _MOST_DONORS)))):
                continue
            pixels = torch.stack([model.preprocessing(samples[row].picture.open()) for row in rows])
            with inference.exactly(pixels.device):
                maps = torch.cat([model.look(some).maps[:, ban.feature] for some in pixels.split(_IMAGES_AT_ONCE)])
            maps = maps - maps.amin(dim=(1, 2), keepdim=True)
            places = (maps / maps.amax(dim=(1, 2), keepdim=True).clamp_min(1e-12)).square().numpy()
            count = min(len(samples) // (1 + len(self.standing.bans)), _MOST_PASTED)
            turns = np.resize(np.arange(len(rows)), count)
            donors = np.array(rows)[turns].tolist()
            found += lottery.pasted(lottery.hosts(donors, owners), donors, places[turns], self.data.height_and_width)
        return found
