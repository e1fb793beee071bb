import logging

import pytest

from jobledger.config import log_levels
from jobledger.model.errors import ConfigError

LEVELS = """# noisy ones
library.db  warn  until the upgrade
job.add  DEBUG # for now
root 30
"""


def test_the_file_reads_alike_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "levels").write_bytes(saved(LEVELS).encode())

    assert log_levels.load(path) == {"library.db": 30, "job.add": 10, "root": 30}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a DEBGU", 'did you mean "DEBUG"'),
        ("a", "needs a logger and a level"),
        ("x INFO", "another"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "levels").write_text(f"x DEBUG\n\n{line}\n")

    with pytest.raises(ConfigError, match=f"levels line 3: .*{cause}"):
        log_levels.load(path)


def test_removing_a_line_restores_the_loggers_own_level():
    logger, levels = logging.getLogger("tests.levels"), log_levels.Levels()
    logger.setLevel(logging.ERROR)

    seen = []
    for file in ({"tests.levels": 10}, {"tests.levels": 20}, {}):
        levels.apply(file)
        seen.append(logger.level)

    assert seen == [10, 20, 40]
