import functools
import gc
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Each full collection walks every library that is loaded.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PEOPLE_HOME", raising=False)


@pytest.fixture(scope="session", autouse=True)
def _quick_plumbing():
    """Saves the time of work that no test looks at. A spawned command does all of it."""
    import typer.testing

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.testing, "_get_command", functools.cache(typer.main.get_command))
        patch.setattr("peoplecli.evaluation.intervals._BOOTSTRAP_CELLS", 400_000)
        patch.setattr("peoplecli.learning.cross_validation.process_pool", ThreadPoolExecutor)
        yield


def _home_with(factory, names, table):
    """A home with these saved models, their exports, and the table that they learnt from."""
    home, saved = factory.mktemp("home"), ROOT / "tests" / "fixtures" / "format4"
    for folder, suffix in (("models", "safetensors"), ("exports", "onnx")):
        (home / folder).mkdir()
        for name in names:
            shutil.copy(saved / folder / f"{name}.{suffix}", home / folder)
    shutil.copy(saved / table, home)
    (home / "models" / ".people.lock").touch()
    return home


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A home with gender, politics and churn, trained and exported. Tests must not change it."""
    return _home_with(tmp_path_factory, ["gender", "politics", "churn"], "customers.csv")


@pytest.fixture(scope="session")
def priced(tmp_path_factory):
    """A home with the regression price, trained and exported. Tests must not change it."""
    return _home_with(tmp_path_factory, ["price"], "houses.csv")


@pytest.fixture
def brief_default(monkeypatch):
    """The default model is a few epochs of its first network, for tests not about learning."""
    monkeypatch.setattr("peoplecli.learning.recipes._FEWEST_TO_TEACH", math.inf)
    monkeypatch.setattr("peoplecli.learning.recipes._ROWS_SEEN", 3_000)


@pytest.fixture
def price(priced, tmp_path):
    """The current folder, holding a copy of that home."""
    shutil.copytree(priced, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def home(trained, tmp_path):
    """The current folder, holding a copy of that home."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path
