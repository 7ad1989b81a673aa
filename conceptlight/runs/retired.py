"""Settings that are gone, and that the configs, states and models of stored runs still hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Retired(NamedTuple):
    idle: Any
    """The value at which it did nothing."""
    remedy: str


_OF_THE_ADAPTER = Retired(None, "It served the adapter that folder_qpm.yaml had before its parts. Remove it.")

RETIRED = {
    "adapter.whitening": _OF_THE_ADAPTER._replace(idle=0.0),
    "adapter.token_share": _OF_THE_ADAPTER._replace(idle=1.0),
    "finetune.map_sparsity_limit": Retired(None, "The limit now applies by itself where classes are few. Remove it."),
    "probe.temperature": Retired(1.0, "The probe's temperature is now fitted on folds. Remove it."),
}


def without_idle(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of flat settings. A retired one that did something stays, since it still sets its run apart from others."""
    return {k: v for k, v in settings.items() if k not in RETIRED or v not in (None, RETIRED[k].idle)}


def retired_among(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in RETIRED}


def without_retired(config: Mapping[str, Any]) -> dict[str, Any]:
    """Of settings in their groups, as `config.yaml` and `model.json` have them."""
    return {
        group: {k: v for k, v in own.items() if f"{group}.{k}" not in RETIRED} if isinstance(own, dict) else own
        for group, own in config.items()
    }
