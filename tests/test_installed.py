import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[1]


def test_the_wheel_works_outside_the_checkout(project):
    build = ["build", "--quiet", "--wheel", "--no-build-isolation", "--offline"]
    options = ["--python", sys.executable, "--out-dir", project.root, ROOT]
    subprocess.run([find_uv_bin(), *build, *options], check=True)
    shutil.unpack_archive(next(project.root.glob("*.whl")), project.root / "site", "zip")
    assert (project.root / "site/mlperf_submit/_bundled/Containerfile").exists()
    done = project.run("submit", "--simulate", env={"PYTHONPATH": str(project.root / "site")})
    assert done.returncode == 0, done.stderr


def test_check_works_without_the_extra_and_submit_names_it(project):
    (project.root / "site").mkdir()
    for name in ("aiohttp", "huggingface_hub", "jinja2", "mlperf_loadgen", "nltk", "psutil"):
        (project.root / f"site/{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    env = {"PYTHONPATH": str(project.root / "site")}
    checked, submitted = project.run("check", ".", env=env), project.submit(env=env)
    assert (checked.returncode, "There are no results" in checked.stdout) == (1, True)
    assert (submitted.returncode, "pip install '.[all]'" in submitted.stderr) == (3, True)
