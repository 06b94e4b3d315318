"""redraft as a user gets it: from a wheel and from a git URL, outside the checkout."""

import json
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from support.files import ROOT

pytestmark = pytest.mark.install


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's files, free of earlier builds."""
    copy = tmp_path_factory.mktemp("source")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    call("git", "init", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    call(sys.executable, "-m", "build", source)  # By way of the sdist.
    return next((source / "dist").glob("*.whl"))


def install(requirement):
    """A new environment that borrows this one's dependencies, but not its redraft."""
    venv.create("env")
    python = Path("env/bin/python").absolute()
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    (next(Path("env/lib").glob("*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert call(python, "-c", "import redraft; print(redraft.__file__)").startswith(str(Path("env").absolute()))
    return python


def test_the_wheel_holds_the_whole_tree_and_no_generic_name(source, wheel):
    folders = {
        "src/redraft": "redraft",
        **{n: f"redraft/{n}" for n in ("signatures", "programs", "optimizers", "data")},
    }
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in folders.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_main_job_runs_when_installed(source, wheel, server, kind):
    install(wheel if kind == "wheel" else f"git+{source.as_uri()}")
    result = json.loads(call("env/bin/redraft", "compile", "constrained", "--max-calls", 300, *server.flags, "--json"))
    assert result["run_id"]
    scores = {report["name"]: report["score"] for report in result["test"]["reports"]}
    assert scores["tuned"] > scores["draft"]
    call("env/bin/redraft", "init", "mine")


def test_the_docs_python_passes_mypy_against_the_wheel(wheel):
    python = install(wheel)
    for page in (ROOT / "README.md", ROOT / "docs" / "python.md"):
        Path(f"{page.stem}_example.py").write_text(
            "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
        )
    Path("typed.py").write_text("import redraft\nreveal_type(redraft.load('constrained')(concepts='a').output)")
    # No type of theirs is in our API, and reading them would take a minute.
    large = "datasets.*,IPython.*,mlflow.*,peft.*,ray.*,sqlglot.*,torch.*,transformers.*,trl.*"
    Path("mypy.ini").write_text(f"[mypy]\n[mypy-{large}]\nfollow_imports = skip\n")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", python, "--disable-error-code", "import-untyped"]
    assert re.search(r'Revealed type is "(builtins\.)?str"', call(*mypy, *Path().glob("*.py")))
