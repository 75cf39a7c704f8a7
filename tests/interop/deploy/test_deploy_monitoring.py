"""The alerts and the dashboard ask only for series that a broker has."""

import re

import pytest
from deployment import alerts, dashboard, get
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from helpers.cluster import Cluster
from helpers.common import HOST

pytestmark = pytest.mark.warren_only

FROM_PROMETHEUS = {"job", "instance"}
MATCHER = re.compile(r'(\w+)(=~?)"([^"]*)"')
GROUPING = re.compile(r"\bby \((.*?)\)")
# A word that is no function, operator, variable or unit of time.
SELECTOR = re.compile(r"(?<![\w$])(?!(?:and|or)\b)([a-z_]\w*)\b(?! *\()(\{.*?})?")


def queries():
    """Each with the labels that its legend or its alert's text shows."""
    for rule in alerts():
        yield rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
    for panel in dashboard()["panels"]:
        for target in panel.get("targets", []):
            yield target["expr"], re.findall(r"\{\{(\w+)}}", target.get("legendFormat", ""))
    for variable in dashboard()["templating"]["list"]:
        if variable["type"] == "query":
            query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield query, [label]


def scrape(broker):
    """The labels of each series, by its name."""
    found = {"up": [{}]}
    for family in text_string_to_metric_families(get(HOST, broker.ports.http, "/metrics").text):
        for sample in family.samples:
            found.setdefault(sample.name, []).append(sample.labels)
    return found


def missing(series, query, shown):
    """The metrics, labels and values that a query names and `series` lacks."""
    selectors = SELECTOR.findall(GROUPING.sub("", query))
    assert selectors, query
    grouped = {label for labels in GROUPING.findall(query) for label in labels.split(", ")}
    for name, matchers in selectors:
        if name not in series:
            yield name
            continue
        assert not MATCHER.sub("", matchers).strip("{, }"), f"cannot read {matchers}"
        labels = FROM_PROMETHEUS | set(series[name][0])
        yield from (f"{name} by {label}" for label in {*grouped, *shown} - labels)
        for label, operator, text in MATCHER.findall(matchers):
            values = set(text.split("|") if operator == "=~" else [text])
            if label not in FROM_PROMETHEUS:
                values -= {it.get(label) for it in series[name]}
                yield from (f"{name} with {label}={value}" for value in values)
    if grouped:
        yield from (f"{label} after grouping" for label in set(shown) - grouped)


def all_missing(broker):
    series = scrape(broker)
    return {it for query, shown in queries() for it in missing(series, query, shown)}


def test_a_node_has_every_series(tmp_path, opened):
    assert all_missing(opened(Cluster(tmp_path, "a"))["a"].start()) == set()


def test_a_single_broker_lacks_only_those_of_a_cluster(broker):
    assert {name.startswith("warren_cluster_") for name in all_missing(broker)} == {True}


def test_a_wrong_name_would_be_noticed():
    query = 'sum by (kin) (rate(warren_links{state=~"down|dwon"}[5m])) > 0 and warren_lnks'
    assert set(
        missing({"warren_links": [{"kind": "shovel", "state": "down"}]}, query, ["kind"])
    ) == {
        "warren_links by kin",
        "warren_links with state=dwon",
        "warren_lnks",
        "kind after grouping",
    }
