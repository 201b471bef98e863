"""The wheel, away from the checkout."""

import subprocess
import sys
import zipfile

import pytest

from gate_service.cli.commands import SECTIONS, gate
from tests.harness import clean_environment
from tests.snippets import ROOT

SERVER_LIBRARIES = [
    "fastapi",
    "starlette",
    "uvicorn",
    "redis",
    "cryptography",
    "itsdangerous",
    "jinja2",
    "msgspec",
    "yaml",
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def python(folder, code):
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=clean_environment(),
        input="",
        capture_output=True,
        text=True,
    )


def test_the_wheel_holds_every_file_of_both_packages(installed):
    def files(root):
        paths = (path for package in ("gate_client", "gate_service") for path in (root / package).rglob("*"))
        return {
            path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts
        }

    assert files(installed) == files(ROOT)


def test_the_demo_runs_from_the_wheel(installed):
    done = python(
        installed, "import sys, gate_service.cli as c; print(c.__file__); sys.argv[1:] = ['demo']; c.main()"
    )
    assert str(installed) in done.stdout
    assert "The tool ran" in done.stdout, done.stderr


def test_without_the_server_libraries_the_sdk_works_and_the_command_says_what_is_missing(installed):
    without = f"import sys; sys.modules.update(dict.fromkeys({SERVER_LIBRARIES}))"
    assert python(installed, f"{without}; from gate_client import *; Gate(); AsyncGate()").returncode == 0
    done = python(
        installed, f"{without}; sys.argv[1:] = ['serve']; from gate_service.cli import main; main()"
    )
    assert (done.returncode, '".[server]"' in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.parametrize(
    "name", [name for title, section in SECTIONS.items() if title != "Connect" for name in section]
)
def test_every_listed_command_exists_and_has_help(name):
    assert gate.get_command(None, name).help
