"""The main paths in a second browser."""

import pytest

from tests.console.conftest import ALL_JOBS
from tests.console.driving import TOKENS
from tests.console.firefox import firefox

pytestmark = [pytest.mark.servers, pytest.mark.slow]

ENTER, TAB = "\ue007", "\ue004"
LARGEST = str(2**63 - 1)


def field(label):
    return f"//*[@id=//label[.='{label}']/@for or @aria-label='{label}'][self::input]"


def test_firefox_signs_in_submits_reads_a_log_reruns_filters_and_goes_back(launch, tmp_path):
    service = launch.serve(jobs=ALL_JOBS, tokens=TOKENS)
    (profile := tmp_path / "profile").mkdir()
    with firefox(profile) as tab:
        tab.send("Navigate", url=f"{service.url}/#/jobs/export")
        tab.type(field("Token"), f"secret-of-the-admin{ENTER}")
        tab.type(field("account"), LARGEST + ENTER)
        tab.find(f"//*[@aria-label='Result'][contains(., '{LARGEST}')]")
        tab.send("Back")
        tab.find(field("account"))
        assert tab.evaluate("document.activeElement.value") == LARGEST

        tab.click("//nav/a[.='Jobs']")
        tab.click("//a[.='shout']")
        tab.type(field("text"), f"no disk{ENTER}")
        tab.find("//*[@role='log']//*[.='no disk']")
        tab.find("//*[@aria-label='Error']")
        tab.click("//button[.='Rerun']")
        tab.click("//dialog//button[.='Run again']")
        tab.find("//dt[.='Parent']")

        tab.click("//nav/a[.='Runs']")
        tab.find("//tbody[count(tr) = 3]")
        tab.type(field("Job"), f"shout{TAB}")
        tab.find("//tbody[count(tr) = 2]")
        assert tab.evaluate("document.activeElement.name") == "q"
        tab.send("Back")
        tab.find("//tbody[count(tr) = 3]")

        for section in tab.evaluate(
            "[...document.querySelectorAll('#bar nav a')].map(a => a.hash)"
        ):
            tab.evaluate("document.querySelector('.page').id = 'left'")
            tab.send("Navigate", url=f"{service.url}/{section}")
            tab.find("//main/div[not(@id='left')][.//h1][not(.//*[@class='loading'])]")
        tab.click("//button[@aria-label='Sign out']")
        tab.find(field("Token"))
