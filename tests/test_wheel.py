"""The two distributions, and how `make` gets torch."""

import functools
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

import peoplecli
from tests.support import ROOT

TRAINING_LIBRARIES = {
    "holidays",
    "jinja2",
    "lightgbm",
    "matplotlib",
    "ml-dtypes",
    "onnx",
    "scipy",
    "torch",
}


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(".", "peoplecli", marks=pytest.mark.slow),
        ("packaging/score", "peoplecli_score"),
    ],
)
def test_a_wheel_built_from_the_sdist_holds_every_module_and_the_data(folder, name):
    litter = shutil.ignore_patterns("__pycache__", "build", "dist", "*.egg-info")
    for part in ("peoplecli", "data", "packaging"):
        shutil.copytree(ROOT / part, part, symlinks=True, ignore=litter)
    for part in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / part, part)
    sources = {path.as_posix() for path in Path().glob("peoplecli/**/*.*")}
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", folder]
    subprocess.run(command, check=True)
    release = f"{name}-{peoplecli.__version__}"
    with zipfile.ZipFile(f"dist/{release}-py3-none-any.whl") as wheel:
        packed = set(wheel.namelist())
        assert wheel.read(f"{release}.dist-info/licenses/LICENSE") == Path("LICENSE").read_bytes()
    assert {"peoplecli/py.typed", "peoplecli/data/people_train.tsv", *sources} <= packed


def test_the_light_distribution_is_the_full_one_without_training():
    full, light = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text(encoding="utf-8"))
        for folder in (".", "packaging/score")
    )
    assert light["build-system"] == full["build-system"]
    assert light["tool"]["setuptools"] == full["tool"]["setuptools"]
    full, light = full["project"], light["project"]
    for key in ("requires-python", "license", "authors", "scripts", "dynamic"):
        assert light[key] == full[key]
    assert light["dependencies"] == [
        each for each in full["dependencies"] if each.split(">")[0] not in TRAINING_LIBRARIES
    ]
    assert light["optional-dependencies"] == {
        extra: full["optional-dependencies"][extra] for extra in ("excel", "cluster", "serve")
    }


@pytest.fixture
def index():
    """A package index on this machine, whose only file is an empty CPU build of torch."""
    Path("index/torch").mkdir(parents=True)
    with zipfile.ZipFile("index/torch/torch-2.13.0+cpu-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch/__init__.py", "")
        for name, content in {
            "METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 2.13.0+cpu\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"torch-2.13.0+cpu.dist-info/{name}", content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="index")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's default torch brings CUDA")
def test_the_cpu_torch_is_preferred_where_its_index_has_it(index):
    venv.create("env", symlinks=True, with_pip=True)
    environment = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
    }

    def installed_from(address, version="2.13.0"):
        Path("pins.txt").write_text(f"torch=={version}\n")
        command = ["env/bin/python", ROOT / "packaging/cpu_torch.py", address, "pins.txt"]
        said = subprocess.check_output(command, env=environment, text=True)
        found = bool(list(Path("env").rglob("torch/__init__.py")))
        assert ("may bring CUDA" in said) == bool(address and not found)
        return found

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert not installed_from(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert not installed_from("")
    assert not installed_from(index, version="2.99")
    assert installed_from(index)
