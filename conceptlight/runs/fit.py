"""`conceptlight.fit`, and the run that it returns. The engine, and with it Lightning, is imported only at the call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from conceptlight.errors import InputError
from conceptlight.io.plugins import refuse_hidden_packages

if TYPE_CHECKING:
    from conceptlight.serving.predictor import Predictor

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        path: Its folder.
        metrics: As in its `metrics.json`.
        trusts_code: Whether its settings named a backbone of the caller's own, which `load` may then import.
    """

    path: Path
    metrics: dict[str, float] = field(repr=False)
    trusts_code: bool = field(default=False, repr=False)

    def load(self, **options: Any) -> "Predictor":
        """Its model. The options are those of `conceptlight.load`."""
        from conceptlight.serving.predictor import load

        if not self.path.exists():
            raise InputError(
                f"{self.path} is gone. If trainer.fast_dev_run was set, the run was a trial and kept nothing."
            )
        options.setdefault("trust_code", self.trusts_code)
        return load(self.path, **options)


def fit(
    config: ConfigSource | Sequence[ConfigSource],
    overrides: Mapping[str, Any] | None = None,
    *,
    run_dir: str | PathLike[str] | None = None,
    callbacks: Any = None,
    logger: Any = None,
    trust_config: bool = False,
) -> Run:
    """Train, calibrate and evaluate a model, as the command `fit` does. The same call goes on after an interruption.

    Args:
        config: The name of a shipped config, the path of a YAML file, or a mapping as such a file holds. Of a list of
            these, later ones win.
        overrides: Settings under their dotted keys, such as `{"data.root": "my_images"}`. They win over `config`.
        run_dir: The run folder. By default `runs/<config name>-<hash of settings and data>`.
        callbacks: Lightning callbacks, which run in every stage that trains.
        logger: A Lightning logger or a list of them, beside W&B. False turns all logging off.
        trust_config: Import the classes that a run's own `config.yaml` names.
    """
    refuse_hidden_packages()
    from conceptlight_pipelines.from_python import fit_from_python

    return fit_from_python(config, overrides, run_dir, callbacks, logger, trust_config)
