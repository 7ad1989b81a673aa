import os
import signal
from pathlib import Path

import hypothesis
import pytest

# Before W&B is imported: it stays offline, and never uses the developer's account.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ["COLUMNS"] = "100"  # Tables wrap to the terminal, and the workers of xdist inherit another width.
if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share the cores.
    os.environ["OMP_NUM_THREADS"] = "1"

# Each property sees the same examples in every run, and none is timed, however busy the machine is.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _forget_the_last_seed(monkeypatch):
    """`seed_everything` leaves its seed in the environment, where the next test's datamodule would find it."""
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)


@pytest.fixture(autouse=True)
def _hear_the_next_ctrl_c():
    """After one, Lightning ignores the others."""
    handler = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="session", autouse=True)
def _keep_out_of_the_developers_caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches")
    os.environ.update(dict.fromkeys(["CONCEPTLIGHT_CACHE", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(folder)))


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_files():
    """The folder that holds `data/` and `cases/`; see docs/development.md."""
    if not (root := os.environ.get("CONCEPTLIGHT_TEST_DATA")):
        pytest.skip("CONCEPTLIGHT_TEST_DATA is not set")
    root = Path(root).resolve()
    return root if (root / "data").is_dir() else root.parent
