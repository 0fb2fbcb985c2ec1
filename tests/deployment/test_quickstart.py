"""The quick start's commands, as the page gives them, end and print as it says."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.deployment.conftest import SENTINEL

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/start/quickstart.md"
INSTALL = ("make install", ". .venv/bin/activate")
SERVERS = ("sentinel serve", "sentinel demo ui")


def is_in(shown, printed):
    """`...` stands for any part of a line, and spacing doesn't count."""
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
    return any(re.fullmatch(pattern, " ".join(line.split())) for line in printed.splitlines())


def test_the_quick_start_holds_an_asset_and_releases_it(shop):
    """The shop has the files of a clone's top level."""
    env = os.environ | {"PATH": os.pathsep.join([str(SENTINEL.parent), os.environ["PATH"]])}
    printed, codes = "", []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        if language != "sh":
            assert [line for line in block.splitlines() if line and not is_in(line, printed)] == [], printed
            continue
        printed = ""
        for line in block.splitlines():
            if line.startswith(INSTALL + SERVERS):
                continue
            done = subprocess.run(line, shell=True, cwd=shop.root, env=env, capture_output=True, text=True)
            printed += done.stdout + done.stderr
            stated = re.search(r"# exits (\d+)", line)
            assert done.returncode == (int(stated[1]) if stated else 0), f"{line}\n{printed}"
            codes.append(done.returncode)
    assert 1 in codes
    assert shop.held() == set()
