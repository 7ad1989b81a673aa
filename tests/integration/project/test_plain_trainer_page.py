import re

import pytest

from tests.support.helpers import CHECKOUT
from tests.support.plain_training import without_lightnings_hints

PAGE = (CHECKOUT / "docs/how-to/plain-trainer.md").read_text()


@without_lightnings_hints
@pytest.mark.filterwarnings("ignore:Starting from v1.9.0, `tensorboardX`")
def test_the_page_builds_a_qpm_in_under_50_lines_and_then_a_dotcbm(in_an_empty_folder, monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "0")  # So that what `seed_everything` sets is undone.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    qpm, dotcbm = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(qpm.splitlines()) < 50
    exec(qpm, names := {})
    assert names["qpm"].model.assignment.sum(dim=1).tolist() == [3] * 8
    assert names["splitting"].metrics["monoqpm/concepts_per_feature"] > 1
    assert names["conformal"].metrics["monoqpm/accuracy"] > 0.5
    labels = next(iter(names["test"]))[1]
    assert names["sets"][range(len(labels)), labels].mean() == pytest.approx(0.9, abs=0.1)

    exec(dotcbm, names)
    assert names["figures"]["test_accuracy"] == pytest.approx(names["figures"]["dotcbm/accuracy"])
    assert names["figures"]["test_accuracy"] > 0.4
    assert ((names["activations"] > 0.5) == names["colours"][labels]).float().mean() > 0.7
