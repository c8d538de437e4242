import gc
import shutil

import pytest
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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A home with gender, politics and churn, trained and exported. Tests must not change it."""
    home = tmp_path_factory.mktemp("home")
    data = home / "customers.csv"
    customers(600).write_csv(data)
    for arguments in (["gender"], ["politics"], ["churn", data, "churn"]):
        peoplecli.export_onnx(peoplecli.train(*arguments, home=home, progress=silent))
    return home


@pytest.fixture(scope="session")
def priced(tmp_path_factory):
    """A home with the regression price, trained and exported. Tests must not change it."""
    home = tmp_path_factory.mktemp("priced")
    houses(2_000).write_csv(data := home / "houses.csv")
    peoplecli.export_onnx(peoplecli.train("price", data, "price", home=home))
    return home


@pytest.fixture
def price(priced, tmp_path):
    """The current folder, holding a copy of that home."""
    shutil.copytree(priced, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def home(trained, tmp_path):
    """The current folder, holding a copy of that home."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path
