"""`state.json`, and which settings make two runs the same. It imports no torch, so that `compare` starts at once."""

import json
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from conceptlight.errors import InputError, some_of
from conceptlight.runs.retired import retired_among, without_idle

FORMAT_VERSION = 2

DATASET = "dataset"
"""The fingerprint that is the same for every seed. `images` covers all that it does, so it decides nothing in `fit`."""

CONTENTS = "contents"
"""The fingerprint of the files' bytes, for every seed. `images` and `dataset` cover names, sizes and classes."""

GUIDED_BY_TEST = "data/guided_by_test"
"""The metric of a run whose corrections were made by someone who had seen the test images' mistakes."""
GUIDED_WARNING = "Test images may have guided the corrections, so figures on them may look too good."

FINGERPRINTS = {
    "images": "the images or their labels differ",
    "training_images": "the training images or their labels differ",
    DATASET: "the images or their labels differ",
    CONTENTS: "the contents of the images differ",
    "training_contents": "the contents of the training images differ",
    "concepts": "the concept table differs",
    "keypoints": "the keypoints differ",
    "corrections": "the corrections differ",
    "encoder": "the image encoder's weights differ",
    "backbone.weights": "the contents of backbone.weights differ",
}
SEEDED_FINGERPRINTS = ("images", "training_images", "keypoints")
_SINCE_FORMAT_2 = (CONTENTS, "training_contents")

# Format 1 took the weight of a class such as "beetroot" for a path, and did not record it.
_UNRECORDED = re.compile(r"data\.class_weights\..*(root|labels|keypoints|masks)")
_OF_ONE_REPEAT = ("seed_everything", "data.seed", "dense.from_run", "training_contents", *SEEDED_FINGERPRINTS)


@dataclass
class RunState:
    """The contents of `state.json`.

    Attributes:
        settings: Those of its settings that decide the result, with the fingerprints of its inputs.
        stages: The metrics of each finished stage.
        step: The last step that a finished stage logged.
        precision: That of the last start, which by default follows the hardware.
        begun_in_format: That of a run which has been migrated.
    """

    settings: dict[str, Any]
    stages: dict[str, dict[str, float]] = field(default_factory=dict)
    step: int = 0
    precision: str | None = None
    wandb_id: str = field(default_factory=lambda: secrets.token_hex(4))
    format_version: int = FORMAT_VERSION
    begun_in_format: int | None = None

    @property
    def is_guided_by_test(self) -> bool:
        return GUIDED_BY_TEST in self.stages.get("data", {})

    def changes(self, settings: Mapping[str, Any], neutral: Mapping[str, Any]) -> str:
        """What keeps a command with these settings from going on with the run, in words."""
        assumed = {key: settings[key] for key in settings if self.format_version == 1 and _UNRECORDED.fullmatch(key)}
        before = assumed | self.settings | {DATASET: settings.get(DATASET)}
        return differences(before, {**settings, **retired_among(before)}, neutral)


def read_state(path: Path) -> RunState:
    damaged = InputError(f"{path / 'state.json'} is damaged, so that run cannot be used. Name another run folder.")
    try:
        content = json.loads((path / "state.json").read_text(encoding="utf-8"))
        state = RunState(**content) if content["format_version"] <= FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    except OSError as error:
        raise InputError(f"Cannot read {path / 'state.json'} ({error.strerror}). Name a run folder.") from error
    if state is None:
        raise InputError(f"{path} was written by a newer conceptlight. Upgrade, or name another run folder.")
    if not (isinstance(state.settings, dict) and isinstance(state.stages, dict)):
        raise damaged
    state.settings = without_idle(state.settings)
    return state


def config_of(run: Path | None) -> Mapping[str, Any]:
    """As plain data, for the commands that need no more of it and import no Lightning. It may be empty."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if run and isinstance(config := yaml.safe_load((run / "config.yaml").read_bytes()), dict):
            return config
    return {}


def keeps_old_split(path: Path) -> bool:
    """Whether the run's split was drawn in format 1, with no regard for copies or for groups that were not named."""
    state = read_state(path)
    return state.format_version == 1 or state.begun_in_format == 1


def settings_across_seeds(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of a run's settings, those that its repeats with other seeds share."""
    return {key: value for key, value in settings.items() if key not in _OF_ONE_REPEAT}


def canonical(settings: Mapping[str, Any]) -> str:
    """Unset keys are left out, so that a release which adds one does not lose sight of the runs before it."""
    return json.dumps({key: value for key, value in settings.items() if value is not None}, sort_keys=True)


def differences(before: Mapping[str, Any], now: Mapping[str, Any], neutral: Mapping[str, Any]) -> str:
    """In words, or nothing. A changed setting is named in place of the fingerprints that change with it.

    Args:
        neutral: The values of the settings that a run leaves out while they do nothing.
    """
    changed = [key for key in sorted({*before, *now}) if before.get(key) != now.get(key)]
    changed = [key for key in changed if key in before or key not in _SINCE_FORMAT_2]
    named = [key for key in changed if key not in FINGERPRINTS]
    settings = [
        f"{key} was {before.get(key, neutral.get(key))} and is {now.get(key, neutral.get(key))}" for key in named
    ]
    return (
        some_of(settings, 10) if settings else next((text for key, text in FINGERPRINTS.items() if key in changed), "")
    )
