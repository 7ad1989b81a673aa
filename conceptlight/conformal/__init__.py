"""Split conformal prediction on stored logits: scores, thresholds, p-values, sets, and how good they are.

>>> import numpy as np
>>> rng = np.random.default_rng(0)
>>> labels = rng.integers(10, size=4000)
>>> logits = rng.normal(size=(4000, 10)) + 2 * np.eye(10)[labels]
>>> result = evaluate(logits[:2000], labels[:2000], logits[2000:], labels[2000:], score="aps", alpha=0.1)
>>> round(result.coverage, 1)
0.9
"""

from conceptlight.conformal.calibration import Calibration, ClassConditionalCalibration, ClusteredCalibration
from conceptlight.conformal.evaluation import Evaluation, evaluate
from conceptlight.conformal.nonconformity import scores

__all__ = ["Calibration", "ClassConditionalCalibration", "ClusteredCalibration", "Evaluation", "evaluate", "scores"]
