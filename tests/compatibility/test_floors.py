import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.inprocess import ROOT


def test_the_lowest_requirements_pin_each_dependency_at_its_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = project["dependencies"], *project["optional-dependencies"].values()
    locked = map(Requirement, (ROOT / "requirements-lowest.txt").read_text().splitlines())
    oldest = {"python_version": "3.11", "python_full_version": "3.11.0"}
    pins = {it.name: it.specifier for it in locked if not it.marker or it.marker.evaluate(oldest)}

    for wanted in (Requirement(line) for lines in lists for line in lines):
        # It is only data, and any version of it will do.
        if wanted.name == "tzdata":
            continue
        floors = [it.version for it in wanted.specifier if it.operator == ">="]
        assert floors, f"give {wanted.name} a lowest version"
        pin = pins.get(canonicalize_name(wanted.name), ())
        assert floors[0] in pin, f"{wanted} is tested at {pin}: run `make lock`, or raise its floor"
