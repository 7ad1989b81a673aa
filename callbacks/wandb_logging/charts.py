"""Which axis and which summary each key has in W&B."""

import re
from collections.abc import Collection, Iterator
from typing import Any

STEP_AXIS = "trainer/global_step"

_AXES = re.compile(r"\w+/epoch|assign/restart|interventions/corrected")
_OF_EACH_STEP = re.compile(r"\w+/(step_loss|lr)")


def new_charts(row: Collection[str], charted: set[str], is_final: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """`define_metric`'s arguments for the keys that are not yet in `charted`, which they join.

    Every summary is the last value, and never the best: picking an epoch by its test figures would flatter them.
    """
    axis = next(filter(_AXES.fullmatch, row), None)
    for key in sorted(set(row) - charted, key=lambda key: (key != axis, key)):
        charted.add(key)
        if key == axis:
            yield key, {"hidden": True, "summary": "none"}
        elif _OF_EACH_STEP.fullmatch(key):
            yield key, {"step_metric": STEP_AXIS, "summary": "none"}
        elif axis:
            yield key, {"step_metric": axis}
        elif is_final and "/" in key:  # A chart would show one dot.
            yield key, {"hidden": True}
