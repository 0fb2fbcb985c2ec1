import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

SENTINEL = Path(sys.executable).with_name("sentinel")


@dataclass
class Shop:
    """The reference deployment, driven by its commands."""

    root: Path

    def run(self, *arguments, code=0):
        done = subprocess.run([SENTINEL, *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code))

    def held(self, section="holds"):
        return {hold["asset"] for hold in self.json("holds")[section]}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, warm_python):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    shop.run("init", ".")
    return shop
