import functools
import gc
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import peoplecli
from peoplecli.events import silent
from tests.support import customers, houses

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# torch's exporter makes millions of objects, and each full collection walks every library loaded.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PEOPLE_HOME", raising=False)


@pytest.fixture(scope="session", autouse=True)
def _quick_plumbing():
    """Saves the time of work that no test looks at. A spawned command does all of it."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as patch:
        registry = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        patch.setattr(ONNXRegistry, "from_torchlib", registry)
        patch.setattr("peoplecli.evaluation.intervals._BOOTSTRAP_CELLS", 400_000)
        patch.setattr("peoplecli.learning.cross_validation.process_pool", ThreadPoolExecutor)
        yield


def _built_once(factory, name, build):
    """A folder that the first worker to ask for it fills, for all workers."""
    own = factory.getbasetemp()
    home = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
    with FileLock(f"{home}.lock"):
        if not (done := home.with_suffix(".done")).exists():
            home.mkdir(exist_ok=True)
            build(home)
            done.touch()
    return home


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A home with gender, politics and churn, trained and exported. Tests must not change it."""

    def build(home):
        customers(600).write_csv(data := home / "customers.csv")
        for arguments in (["gender"], ["politics"], ["churn", data, "churn"]):
            epochs = 20 if data in arguments else None
            model = peoplecli.train(*arguments, epochs=epochs, home=home, progress=silent)
            peoplecli.export_onnx(model)

    return _built_once(tmp_path_factory, "home", build)


@pytest.fixture(scope="session")
def priced(tmp_path_factory):
    """A home with the regression price, trained and exported. Tests must not change it."""

    def build(home):
        houses(2_000).write_csv(data := home / "houses.csv")
        peoplecli.export_onnx(peoplecli.train("price", data, "price", epochs=15, home=home))

    return _built_once(tmp_path_factory, "priced", build)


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
