"""How the noise and the spreading for a few classes were chosen: on the training images of six classes at a time.

python -m benchmarks.recipe_few --config folder_qpm.yaml [--groups 6] [OPTIONS OF fit]

The classes train on 20 and 8 images in turn, and their other training images judge. No held-out image is read.
"""

import argparse

import torch

from benchmarks.recipe import COLUMNS, Fold, row_of, settings_of, training_tokens, varied
from conceptlight.encoders.base import Tokens

_CLASSES, _EVERY, _IMAGES = 6, 8, torch.tensor([20, 8])
_CHANGES = ("", "parts.noise=3", "assign.same_part_cost=0", "parts.noise=3,assign.same_part_cost=0")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("--config", action="append", required=True)
    parser.add_argument("--groups", type=int, default=6)
    arguments, options = parser.parse_known_args()
    settings = settings_of(arguments.config, options)
    data, tokens, labels = training_tokens(settings)
    folds, answers = [], []
    for first in range(0, arguments.groups * _EVERY, _EVERY):
        rows = (labels >= first) & (labels < first + _CLASSES)
        own = labels[rows] - first
        is_held = (own[:, None] == own).tril(-1).sum(dim=1) >= _IMAGES[own % 2]
        folds.append(Fold(Tokens(*(field[rows] for field in tokens)), own, is_held, data.encoder.blueprint.grid))
        answers.append(own[is_held])
    print(COLUMNS)
    for changes in _CHANGES:
        logits = torch.cat([fold.logits(varied(settings, changes), data, [])[0] for fold in folds]).detach()
        print(row_of(changes or "The recipe", logits, torch.cat(answers)), flush=True)


if __name__ == "__main__":
    main()
