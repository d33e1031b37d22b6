"""The examples of the README and the manual run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from tallytree import planted
from tallytree.cli.main import execute

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- not run -->\s*)?^```(python|console)\n(.*?)^```", re.M | re.S)

SALES = planted.Population(
    np.array([4.0, 3, 2, 1]),
    {
        "region": planted.usual(["north", "south", "east", "west"], [0, 1, 2, 0], 0.3),
        "plan": planted.usual(["free", "basic", "pro"], [0, 1, 2, 2], 0.1),
        "channel": planted.usual(["web", "store", "phone"], [0, 1, 0, 2], 0.2),
        "device": planted.usual(["mobile", "desktop", None], [0, 2, 1, 1], 0.2),
        "payment": planted.usual(["card", "cash", "invoice"], [0, 1, 0, 2], 0.2),
        "spend": planted.normal([4, 6, 10, 20], 10),
        "visits": lambda rng, segment: rng.poisson(np.take([3, 8, 20, 5], segment)),
        "churned": lambda rng, segment: rng.random(len(segment)) < 0.4 / (1 + segment),
    },
)


def examples(page):
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [(language, text) for exempt, language, text in found if not exempt]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["sales", "january"]):
        rows = SALES.table(1500, seed).drop_columns("truth")
        pq.write_table(rows.add_column(0, "id", [np.arange(1500) + 1500 * seed]), f"{name}.parquet")
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("CREATE TABLE sales AS FROM 'sales.parquet'")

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
