import contextlib
import hashlib
import sqlite3

import pytest

from tests.inprocess import ROOT
from tests.processes import eventually
from tests.stores import on_sqlite

pytestmark = [pytest.mark.slow, on_sqlite]


def test_the_examples_checksum_a_folder_and_get_past_a_real_write_conflict(launch, tmp_path):
    service = launch.serve(jobs=ROOT / "examples" / "jobs.py")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.txt").write_bytes(b"abc")
    listing = f"{hashlib.sha256(b'abc').hexdigest()}  a.txt\n"

    summed = service.run("checksum_folder", path="data")
    service.run("create_shop", customers=10)
    with contextlib.closing(sqlite3.connect(tmp_path / "example-shop.db")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        run_id = service.submit("grant_credit", amount=5)
        eventually(lambda: service.status(run_id)["error"])
        other_writer.rollback()
        granted = service.finished(run_id)
        credits = other_writer.execute("SELECT DISTINCT credit FROM customers").fetchall()

    digest = hashlib.sha256(listing.encode()).hexdigest()
    assert summed["result"] == {"files": 1, "bytes": 3, "sha256": digest}
    assert (granted["result"], credits) == ({"credited": 10}, [(5,)])
    assert granted["attempt"] > 1
