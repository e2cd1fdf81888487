"""The page and the file."""

import json
import os
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.report.builders import at, change_document, lost, node, report, workload
from vacate.errors import ConfigError
from vacate.planning.report import Finding
from vacate.report.figures import Gap, NodeReport, Run
from vacate.report.file import check_path, decode, encode
from vacate.report.history import history_report


class Page(HTMLParser):
    def __init__(self, made):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(encode(made, Path("r.html")).decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def of_class(self, name):
        return [attributes for _, attributes in self.tags if name in attributes.get("class", "").split()]


def everywhere(text):
    item = replace(workload((0, 1, 1), (5, 0, 1), name=f"{text}/{text}/{text}", node=text), pending=1)
    failed = node(text, outcome="failed", message=text, reason=text, lost_work=(lost(text),))
    failed = replace(failed, phases=tuple(replace(phase, detail=text) for phase in failed.phases))
    gap = Gap(start=at(0), end=at(5), code="WatchLost", message=text)
    runs = (Run(started_at=at(0), finished_at=at(5), outcome="failed", message=text),) * 2
    more = {"server": text, "message": text, "roll": text, "runs": runs, "lost_work": failed.lost_work}
    return report([failed], [replace(item, pending_reason=text)], not_watched=(gap,), **more)


def everywhere_in_a_change_document(text):
    kinds = ("LastReplica", "warning"), ("Postponed", "warning"), (text, "warning"), (text, "blocker")
    findings = [Finding(code, severity, text, text, text, (text,)) for code, severity in kinds]
    excluded = NodeReport(name=f"{text}2", outcome="excluded", message=text)
    return change_document([[text]], findings, [lost(text)], [excluded], obstacle=text)


@pytest.mark.parametrize("make", [everywhere, everywhere_in_a_change_document])
def test_names_and_reasons_stay_text_and_nothing_is_fetched(make):
    nasty = "\"'><script src=x>&amp;<img src=x onerror=alert(1)></template><!--\u202e\ud800"
    plain, page = Page(make("plain")), Page(make(nasty))

    assert [(tag, list(names)) for tag, names in page.tags] == [(tag, list(names)) for tag, names in plain.tags]
    assert nasty[:-2] + "\\u202e\\ud800" in page.text
    assert not [tag for tag, attributes in page.tags if tag == "script" or {"src", "href"} & attributes.keys()]
    assert "url(" not in "".join(page.text)
    assert decode(encode(make(nasty[:-1]), Path("r.html"))) == make(nasty[:-1])


@pytest.mark.parametrize("content", [b"", b"\xff", b"{}", b"[" * 10**5, b"<!doctype html><p>of an earlier release"])
def test_what_is_no_report_is_not_read_as_one(content):
    assert decode(content) is None


def test_the_days_between_nights_are_cut_short():
    day = Gap(start=at(60), end=at(86400), code="BetweenRuns", message="")
    page = Page(report([node("a"), node("b", 86400)], seconds=86460, not_watched=(day,)))
    bars = [(bar["x"], bar["width"]) for bar in page.of_class("returning") if "x" in bar]
    assert bars == [("244", "244"), ("756", "244")]


def test_an_outage_is_drawn_where_it_was():
    page = Page(report([node("a", 20)], [workload((0, 1, 1), (25, 0, 1), (35, 1, 1))]))
    bars = [(bar["class"], bar["x"], bar["width"]) for tag, bar in page.tags if tag == "rect"]
    assert bars == [
        ("draining", "200", "100"),
        ("running", "300", "200"),
        ("returning", "500", "300"),
        ("down", "250", "100"),
    ]


def test_300_nodes_fit_a_screen_and_a_failed_one_keeps_its_name():
    nodes = [node(f"n{index}", index, "failed" if index == 151 else "rolled") for index in range(300)]
    page = Page(report(nodes, seconds=400))

    (rows,) = page.of_class("dense")
    assert (len(page.of_class("node")), rows["style"]) == (300, "--height:1.5px")
    assert [label["title"] for label in page.of_class("bad") if "title" in label] == ["n151"]
    assert {f"n{index}" for index in range(300)} <= set(page.text)


@pytest.mark.parametrize(
    "made", [report(seconds=0), report([node("a")], seconds=9e7), history_report([], "", at(0)), change_document([])]
)
def test_a_report_of_nothing_or_of_years_is_written_in_both_forms(made, tmp_path):
    made.write(tmp_path / "r.HTML")
    made.write(tmp_path / "r.json")
    assert (tmp_path / "r.HTML").read_text().endswith("</html>\n")
    assert json.loads((tmp_path / "r.json").read_text()) == made.as_dict()


@pytest.mark.parametrize(
    "name", ["r.txt", "r", "", "missing/r.json", "folder.json", "fifo.json", "old.json/r.json", "r.json/"]
)
def test_an_unusable_path_is_refused(tmp_path, name):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "old.json").touch()
    os.mkfifo(tmp_path / "fifo.json")
    with pytest.raises(ConfigError, match="cannot write the report"):
        check_path(f"{tmp_path}/{name}")


def test_checking_a_path_changes_nothing(tmp_path):
    (tmp_path / "old.json").write_text("kept")
    for name in ("old.json", "new.html"):
        check_path(tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.json", "kept")]
