"""The config's `wandb` group, and whether a run is online."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from callbacks.wandb_logging import parts, session
from conceptlight.errors import InputError


@dataclass(frozen=True)
class WandbSettings:
    """Weights & Biases. A setting left at null follows its WANDB_ variable.

    Args:
        project: By default, conceptlight.
        entity: The user or team that owns the run.
        mode: By default, online if you are logged in and otherwise offline.
        log_model: Upload the finished run's model/ as an artifact.
    """

    project: str | None = None
    entity: str | None = None
    mode: Literal["online", "offline", "disabled"] | None = None
    log_model: bool = False

    def resolved_mode(self) -> str:
        """Decided with no prompt and no request."""
        if self.mode != "disabled" and Path("state.json").exists():
            parts.refuse_settings_file(Path.cwd())
        if self.mode in ("offline", "disabled"):
            return self.mode
        import wandb

        try:
            with session.borrowed() as borrowed:  # W&B's own settings know of WANDB_MODE and of `wandb offline`.
                mode = self.mode or borrowed.settings.mode
                if mode != "online" or _has_key(borrowed.settings.base_url):
                    return "offline" if mode == "dryrun" else mode
        except (ValueError, wandb.errors.UsageError) as error:
            reason = " ".join(line.strip() for line in str(error).splitlines()[:3])
            raise InputError(f"W&B refuses its settings: {reason}\nCorrect the WANDB_ variables.") from error
        except wandb.errors.AuthenticationError:  # The key is malformed. The logger will meet that too, and warn.
            return "online"
        except Exception:  # Likewise for a service that does not start.
            return "offline"
        if "online" in (self.mode, os.environ.get("WANDB_MODE")):
            raise InputError(
                "W&B is set to online, but you are not logged in. Run `wandb login`, or pass --wandb.mode offline."
            )
        return "offline"


def _has_key(host: str) -> bool:
    """`wandb.login` will not do: it answers no whenever WANDB_MODE is offline, or the user has a run open."""
    from wandb.sdk.lib.wbauth import authenticate_session

    return authenticate_session(host=host, source="conceptlight", prompt=False, update_session=False) is not None
