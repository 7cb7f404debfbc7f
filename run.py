"""Sets up .venv on first use, then runs the tests or an llmforensics command in it.

python run.py lab [PATH...]    open the notebooks
python run.py test [ARG...]    run the tests
python run.py diagnose PATH    or any other command
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extras: str) -> None:
    """Install the project, unless that was done since pyproject.toml last changed."""
    stamp, wanted = VENV / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if PYTHON.exists() and stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {VENV}; this takes a minute or two, once.", file=sys.stderr, flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--editable", f".{extras}"], cwd=ROOT, stdout=sys.stderr, check=False).returncode:
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python runs
        sys.exit("llmforensics needs Python 3.11 or newer.")
    if not arguments:
        sys.exit(__doc__)
    testing = arguments[0] == "test"
    install("[test]" if testing else "")
    command = [str(PYTHON), "-m", *(["pytest", *arguments[1:]] if testing else ["llmforensics", *arguments])]
    if testing:
        os.chdir(ROOT)
    if os.name == "nt":  # it has no exec that keeps the console
        return subprocess.call(command)
    return os.execv(PYTHON, command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
