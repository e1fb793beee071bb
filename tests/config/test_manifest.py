import re

import pytest

from jobledger.model.errors import ConfigError

SNUBA = """[
  {"id": "abc:1234", "job_type": "add", "params": {"a": 1}, "owner": "data"},
  {"id": "zwölf", "job_type": "echo"}
]
"""


def test_snubas_format_loads_however_it_was_saved(load, saved):
    entries = load(manifest=saved(SNUBA)).manifest.values()

    assert [(it.id, it.job.name, bytes(it.params.exact)) for it in entries] == [
        ("abc:1234", "add", b'{"a":1}'),
        ("zwölf", "echo", b"{}"),
    ]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"id": "b", "job": "ecoh"}', ' entry 2: unknown job "ecoh" (did you mean "echo"?)'),
        ('{"id": "b", "job": "add"}', ' entry 2: bad parameters for job "add": a: is required'),
        ('{"id": "a", "job": "echo"}', ' entry 2: the id "a" is already that of entry 1'),
        ('{"job": "echo"}', " entry 2: id: is required"),
        ('{"id": "b", "job": "echo", "job_type": "pid"}', " entry 2: job and job_type name"),
        ('"echo"', " entry 2: an entry is an object"),
        ('{"id": "b", "id": "c"}', ': the key "id" appears twice'),
        ("", ": Expecting value: line 2 column 1"),
        ("[" * 100_000, ": it is nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_entry_stops_the_start_with_its_position(load, entry, cause):
    with pytest.raises(ConfigError, match=re.escape(f"manifest.json{cause}")):
        load(manifest=f'[{{"id": "a", "job": "echo"}},\n{entry}]')
