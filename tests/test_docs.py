"""The examples of the README and the manual run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from manual import write_example_files

from tallytree.cli.main import execute

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- not run -->\s*)?^```(python|console)\n(.*?)^```", re.M | re.S)


def examples(page):
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [(language, text) for exempt, language, text in found if not exempt]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    names = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        for line in re.findall(r"^\$ (tallytree .*)", text, re.M):
            assert execute(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
