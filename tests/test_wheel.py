import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_holds_every_module_and_the_data(tmp_path):
    for name in ("peoplecli", "data"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    sources = {p.relative_to(tmp_path).as_posix() for p in tmp_path.glob("peoplecli/**/*.*")}
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = set(wheel.namelist())
    assert {"peoplecli/py.typed", "peoplecli/data/people_train.tsv", *sources} <= packed
