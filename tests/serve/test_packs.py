import random
import sqlite3
from contextlib import closing

from click.testing import CliRunner

from sentinel_dagster.cli import main
from sentinel_dagster.serve import packs


def test_changing_any_byte_of_a_pack_makes_verify_fail(project, tmp_path, monkeypatch):
    project.corrupt()
    incident, pack, key = project.incident().id, tmp_path / "pack", project.app().ledger.signer.public

    def run(*arguments):
        return CliRunner().invoke(main, [str(argument) for argument in arguments])

    assert run("export", incident, "--out", pack, "--config", project.config).exit_code == 0
    monkeypatch.chdir(pack)  # where there is no sentinel.yaml and no ledger
    assert [run("verify", pack, *how).exit_code for how in ([], ["--key", key], ["--key", "00" * 32])] == [0, 0, 1]
    for path in pack.iterdir():
        whole = path.read_bytes()
        places = range(len(whole)) if path.name == "manifest.json" else random.Random(0).sample(range(len(whole)), 9)
        for place, flip in ((place, flip) for place in places for flip in (1, 32)):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            assert path.name in packs.verify(pack, None)[0][0], (place, flip)
        path.write_bytes(whole + b"\n")
        assert run("verify", pack).exit_code == 1
        path.write_bytes(whole)
    (pack / "more.html").touch()
    assert "more.html was added" in run("verify", pack).output

    with closing(sqlite3.connect(project.root / ".sentinel/ledger.db")) as ledger:
        ledger.executescript("delete from sentinel_events where number = 2")
    assert "Event 2 was removed" in run("export", incident, "--out", "other", "--config", project.config).output
