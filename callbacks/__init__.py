"""What happens around the training loop: splitting, evaluation, checkpoints, progress and W&B.

`FeatureSplitting` and `ConformalEvaluation` work under any Trainer. The others are internal to `fit`.
"""

from callbacks.conformal import ConformalEvaluation, ConformalSettings
from callbacks.splitting import FeatureSplitting

__all__ = ["ConformalEvaluation", "ConformalSettings", "FeatureSplitting"]
