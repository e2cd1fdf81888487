"""The generated references are current and complete, and the other pages name no flag that does not exist."""

import re

import pytest

from tests.docs.test_links import PAGES as MANUAL
from tests.released.describe import commands, crds
from tools.references import PAGES, cli_page, resources_page


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_the_page_is_current(file):
    assert file.read_text() == PAGES[file](), "run `make docs`"


def section(page, heading):
    return re.split(r"\n#+ ", page.partition(f"# {heading}\n")[2])[0]


def test_every_flag_is_under_its_command():
    page = cli_page()
    flags = re.findall(r"(?m)^(vacate [a-z -]+?) (--[-a-z]+) takes", "\n".join(commands()))
    shared = section(page, "Connection flags")
    missing = [(path, flag) for path, flag in flags if not re.search(rf"{flag}[ `\[]", section(page, path) + shared)]
    assert flags and missing == []


def test_every_field_has_a_row():
    fields = set(re.findall(r"(?m)^\w+\.(?:spec|status)\S*\.(\w+) \{", "\n".join(crds())))
    rows = set(re.findall(r"(?m)^\| `(\w+)` \|", resources_page()))
    assert fields - rows == {"matchExpressions", "operator", "values"}  # those of Kubernetes' label selector


@pytest.mark.parametrize(
    ("page", "heading", "row"),
    [
        (cli_page, "vacate drain", "| `--surge` |  |"),
        (cli_page, "vacate roll", "| `--surge` | on |"),
        (cli_page, "vacate controller", "| `--lease-duration DURATION` | `15s` |"),
        (resources_page, "Maintenance spec", "| `nodeName` | string | required |"),
        (resources_page, "Maintenance spec.drain", "| `timeout` | duration | `10m` |"),
        (resources_page, "MaintenanceRule spec", "| `template` | [object](#maintenance-spec) |"),
    ],
)
def test_types_and_defaults_are_shown(page, heading, row):
    assert row in section(page(), heading)


def test_the_commands_in_the_manual_use_flags_that_exist():
    known = set(re.findall(r"(?m)^vacate ([a-z]+)[a-z -]*? (--[-a-z]+) takes", "\n".join(commands())))
    text = "\n".join(page.read_text() for page in MANUAL if page not in PAGES).replace("\\\n", "")
    uses = re.findall(r"(?m)(?:^|`|\$ )vacate ([a-z]+)(.*?)(?: -- |[`|&#]|$)", text)
    used = {(command, flag) for command, rest in uses for flag in re.findall(r"(?<= )--[a-z][-a-z]*", rest)}
    assert used and used - known == set()
