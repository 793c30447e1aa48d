"""`resources people`, against a loopback mock of the Wikipedia API and of Wikidata."""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

import numpy as np
import pytest
from rdflib import Graph

from diachro_fast.training.resources import read_gazetteer
from diachro_fast.training.wikimedia import MAX_ATTEMPTS, ClientConfig

HEADER = "name\tbirth\tdeath\tfrench"
# The pages of each category. A member is a namespace and a title.
CATEGORIES = {
    "Catégorie:Naissance en 1828": [
        [(0, "Henrik Ibsen"), (14, "Catégorie:Naissance en février 1828")],
        [(14, "Catégorie:Animal né en 1828"), (2, "Utilisateur:Brouillon")],
        [(0, "Jean Martin (peintre)")],
    ],
    "Catégorie:Naissance en février 1828": [
        [(0, "Jules Verne"), (14, "Catégorie:Naissance en février 1828")]
    ],
    "Catégorie:Naissance en 1829": [[(0, "Jean Martin (abbé)")]],
}
EXPECTED_LINES = {
    "wikipedia": [
        HEADER,
        "Henrik Ibsen\t1828\t\t0",
        "Jean Martin\t1828\t\t0",
        "Jean Martin\t1829\t\t0",
        "Jules Verne\t1828\t\t0",
    ],
    "wikidata": [
        HEADER,
        "Anne Exacte\t1828\t1890\t0",
        "Jules Verne\t1828\t1905\t1",
        "Marc Mensuel\t1829\t\t0",
        "Émile Martin\t1829\t\t0",
    ],
}

CENTURY, DECADE, YEAR, MONTH, DAY = range(7, 12)
BIRTH, DEATH = "P569", "P570"


class Statement(NamedTuple):
    property_id: str
    date: str | None  # None is an unknown value.
    precision: int = DAY
    is_best_rank: bool = True


STATEMENTS = {
    # The two dates of death give duplicate rows.
    "Jules_Verne": [
        Statement(BIRTH, "1828-02-08"),
        Statement(DEATH, "1905-03-24"),
        Statement(DEATH, "1905-01-01", YEAR),
    ],
    "Émile_Martin_(abbé)": [Statement(BIRTH, "1829-12-31"), Statement(DEATH, None)],
    "Anne_Exacte": [
        Statement(BIRTH, "1828-01-01", YEAR),
        Statement(DEATH, "1890-01-01", YEAR),
        Statement(DEATH, "1870-01-01", YEAR, is_best_rank=False),
    ],
    "Marc_Mensuel": [
        Statement(BIRTH, "1829-05-01", MONTH),
        Statement(DEATH, "1901-01-01", CENTURY),
    ],
    "Denis_Décennal": [Statement(BIRTH, "1828-01-01", DECADE), Statement(DEATH, "1880-04-02")],
    "Sylvie_Séculaire": [
        Statement(BIRTH, "1829-01-01", CENTURY),
        Statement(BIRTH, "1829-01-01", YEAR, is_best_rank=False),
    ],
    "Rémi_Révisé": [Statement(BIRTH, "1828-01-01", DECADE), Statement(BIRTH, "1831-03-03")],
}
TURTLE_PREFIXES = """
@prefix wd: <http://www.wikidata.org/entity/> .
@prefix wdt: <http://www.wikidata.org/prop/direct/> .
@prefix p: <http://www.wikidata.org/prop/> .
@prefix psv: <http://www.wikidata.org/prop/statement/value/> .
@prefix wikibase: <http://wikiba.se/ontology#> .
@prefix schema: <http://schema.org/> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
"""


@cache
def build_wikidata_graph():
    """Return `STATEMENTS` in the RDF format of Wikibase. The first person is French."""
    lines = [TURTLE_PREFIXES, "wd:Q1000 wdt:P27 wd:Q142 ."]
    for entity_id, (title, statements) in enumerate(STATEMENTS.items(), 1000):
        entity, article = f"wd:Q{entity_id}", f"<https://fr.wikipedia.org/wiki/{quote(title)}>"
        lines.append(f"{entity} wdt:P31 wd:Q5 .")
        lines.append(
            f"{article} schema:about {entity} ; schema:isPartOf <https://fr.wikipedia.org/> ."
        )
        for property_id, date, precision, is_best_rank in statements:
            value = f'"{date}T00:00:00Z"^^xsd:dateTime' if date else "<urn:unknown>"
            predicates = ["a wikibase:Statement"]
            if date:
                node = f"[ wikibase:timeValue {value} ; wikibase:timePrecision {precision} ]"
                predicates.append(f"psv:{property_id} {node}")
            if is_best_rank:
                predicates.append("a wikibase:BestRank")
                lines.append(f"{entity} wdt:{property_id} {value} .")
            lines.append(f"{entity} p:{property_id} [ {' ; '.join(predicates)} ] .")
    return Graph().parse(data="\n".join(lines), format="turtle")


@cache
def execute_sparql(query):
    return build_wikidata_graph().query(query).serialize(format="json")


def list_category_members(parameters):
    pages, page_index = CATEGORIES[parameters["cmtitle"]], int(parameters.get("cmcontinue", 0))
    assert not page_index or parameters["continue"] == "-||"
    members = [{"ns": namespace, "title": title} for namespace, title in pages[page_index]]
    payload = {"query": {"categorymembers": members}}
    if page_index + 1 < len(pages):
        payload["continue"] = {"cmcontinue": str(page_index + 1), "continue": "-||"}
    return json.dumps(payload).encode()


def format_response(status, body=b"", retry_after=None):
    headers = f"HTTP/1.0 {status} Status\r\nContent-Length: {len(body)}\r\n"
    if retry_after is not None:
        headers += f"Retry-After: {retry_after}\r\n"
    return f"{headers}\r\n".encode() + body


class RequestHandler(BaseHTTPRequestHandler):
    """Sends `server.faults[n]`, as raw bytes, in place of the response to the nth request."""

    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        parameters = dict(parse_qsl(form or urlsplit(self.path).query))
        self.server.requests.append((parameters, self.headers["User-Agent"]))
        response = self.server.faults.get(len(self.server.requests))
        if response is None:
            query = parameters.get("query")
            body = execute_sparql(query) if query else list_category_members(parameters)
            response = format_response(200, body)
        self.wfile.write(response)

    do_POST = do_GET


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.requests, server.faults = [], {}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def delays():
    """The seconds that the client asked to sleep before each request."""
    return []


@pytest.fixture
def build_people(run_command, server, delays):
    def run_builder(source, *options, contact="reader@example.org", sleep=delays.append):
        endpoint = f"http://127.0.0.1:{server.server_port}/"
        command_line = f"resources people --endpoint {endpoint} --years 1828:1829 --output ."
        arguments = (source, "--contact", contact, *options)
        return run_command(command_line, *arguments, config=ClientConfig(sleep=sleep))

    return run_builder


@pytest.fixture
def read_output(tmp_path):
    return lambda: (tmp_path / "people.tsv").read_text("utf-8").splitlines()


def test_wikipedia_follows_continuations_and_months(build_people, read_output, server, tmp_path):
    assert build_people("wikipedia").returncode == 0
    assert read_output() == EXPECTED_LINES["wikipedia"]
    assert len(server.requests) == 5
    pattern = r"diachro-fast/\S+ \(reader@example\.org\) requests/\S+"
    assert all(re.fullmatch(pattern, user_agent) for _, user_agent in server.requests)
    assert read_gazetteer(tmp_path / "people.tsv").is_ambiguous.tolist() == [False, True, False]
    assert [path.name for path in tmp_path.iterdir()] == ["people.tsv"]


def test_wikidata_ignores_dates_coarser_than_year(build_people, read_output):
    assert build_people("wikidata").returncode == 0
    assert read_output() == EXPECTED_LINES["wikidata"]


TRUNCATED_RESPONSES = {
    "query-timeout": format_response(200, b'{"results": {"bindings": [ java.util.concurrent.Time'),
    "no-bytes": b"",
    "in-headers": b"HTTP/1.0 200 OK\r\nContent-Le",
    "in-body": format_response(200, b'{"results": {"bindings": []}}')[:-9],
    "in-unsized-body": b'HTTP/1.0 200 OK\r\n\r\n{"results": {"bind',
    "in-chunk": b'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n{"results"',
    "in-gzip": b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n\x1f\x8b\x08\x00",
}


@pytest.mark.parametrize("source", EXPECTED_LINES)
@pytest.mark.parametrize("fault", TRUNCATED_RESPONSES)
def test_truncated_response_is_retried(build_people, read_output, server, source, fault):
    server.faults[2] = TRUNCATED_RESPONSES[fault]
    assert build_people(source).returncode == 0
    assert read_output() == EXPECTED_LINES[source]
    assert server.requests[1] == server.requests[2]


@pytest.mark.parametrize("source", EXPECTED_LINES)
@pytest.mark.parametrize(
    ("status", "body"), [(429, b""), (503, b""), (200, b'{"error": {"code": "maxlag"}}')]
)
def test_retry_after_sets_delay(build_people, server, delays, source, status, body):
    server.faults[2] = format_response(status, body, retry_after=77)
    assert build_people(source).returncode == 0
    assert delays.count(77) == 1 and server.requests[1] == server.requests[2]


@pytest.mark.parametrize(
    ("retry_after", "expected_delay"), [(None, 60), ("", 60), ("soon", 60), ("-1", 60), (5, 5)]
)
def test_429_waits_one_minute_by_default(build_people, server, delays, retry_after, expected_delay):
    server.faults = dict.fromkeys([1, 2], format_response(429, retry_after=retry_after))
    assert build_people("wikidata").returncode == 0
    assert delays == [0.35, expected_delay, expected_delay, 0.35]


def test_download_resumes_after_permanent_error(build_people, read_output, server):
    server.faults[3] = format_response(403)
    result = build_people("wikipedia")
    assert result.returncode == 2
    assert "403" in result.stderr and "run the same command" in result.stderr
    assert build_people("wikipedia").returncode == 0
    assert read_output() == EXPECTED_LINES["wikipedia"]
    assert len(server.requests) == 5 + 1


def test_download_resumes_after_interrupt(build_people, read_output, server):
    def interrupt_third_request(_):
        if len(server.requests) == 2:
            raise KeyboardInterrupt

    assert build_people("wikipedia", sleep=interrupt_third_request).returncode != 0
    assert build_people("wikipedia").returncode == 0
    assert read_output() == EXPECTED_LINES["wikipedia"]
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    "response",
    [
        format_response(200, b"<html>"),
        format_response(500, b"<html>"),
        TRUNCATED_RESPONSES["in-body"],
    ],
)
def test_retries_are_bounded_with_exponential_backoff(build_people, server, delays, response):
    server.faults = dict.fromkeys(range(100), response)
    assert build_people("wikidata").returncode == 2
    assert len(server.requests) == MAX_ATTEMPTS == 6
    assert delays == pytest.approx([0.35, 1.4, 2.8, 5.6, 11.2, 22.4])


def test_fuzzed_responses_never_crash(build_people, server):
    rng = np.random.default_rng(0)
    values = ["null", "[]", "{}", "7", '"x"', "[{}]", "[[1]]", "1e999"]
    values.append('[{"ns": 0, "title": null}]')
    templates = [
        "%s",
        '{"query": %s}',
        '{"query": {"categorymembers": %s}}',
        '{"query": {"categorymembers": []}, "continue": %s}',
        '{"query": {"categorymembers": [{"ns": %s, "title": "x"}]}}',
        '{"results": {"bindings": %s}}',
    ]
    for template in templates:
        for value in values:
            source = "wikidata" if "results" in template else rng.choice(list(EXPECTED_LINES))
            server.faults = {
                len(server.requests) + 1: format_response(200, (template % value).encode())
            }
            assert build_people(source, "--overwrite").returncode == 0


@pytest.mark.parametrize("contact", ["", "a\nb"])
def test_invalid_contact_sends_no_request(build_people, server, contact):
    assert build_people("wikipedia", contact=contact).returncode == 2
    assert not server.requests


def test_table_names_are_cleaned_of_qualifiers_and_formulas(build_people, read_output, tmp_path):
    rows = ["Mes personnes", "", "Name;Birth;Death", "Émile  Martin (abbé);08/02/1828;1905.0"]
    rows += ["=Jean Petit;1829;", "Sans Date;;", "Trop Jeune;1900;"]
    (tmp_path / "list.csv").write_bytes("\r\n".join([*rows, ""]).encode("cp1252"))
    assert build_people("list.csv").returncode == 0
    assert read_output() == [HEADER, "Jean Petit\t1829\t\t0", "Émile Martin\t1828\t1905\t0"]


def test_people_table_never_replaces_input(build_people, read_output, tmp_path):
    lines = ["name\tbirth\tnotes", "Jean Petit\t1829\tchecked"]
    (tmp_path / "people.tsv").write_text("\n".join(lines), "utf-8")
    result = build_people("people.tsv", "--overwrite")
    assert result.returncode == 2 and "one of the files to read" in result.stderr
    assert read_output() == lines


@pytest.mark.parametrize(
    ("cell", "expected_year"),
    [("742", 742), ("0742-04-02", 742), ("8 février 1828", 1828), ("1828-02-08T00:00:00Z", 1828)],
)
def test_birth_year_is_read_from_any_exact_date(tmp_path, cell, expected_year):
    (tmp_path / "people.tsv").write_text(f"name\tbirth\nJean Petit\t{cell}\n", "utf-8")
    assert read_gazetteer(tmp_path / "people.tsv").births.tolist() == [expected_year]


@pytest.mark.parametrize("cell", ["vers 1828", "1828?", "1828-1829", "182-", "18..", "08/02/28"])
def test_inexact_birth_year_is_rejected(build_people, tmp_path, cell):
    (tmp_path / "list.tsv").write_text(f"name\tbirth\nJean Petit\t{cell}\n", "utf-8")
    result = build_people("list.tsv")
    assert result.returncode == 2 and f'"{cell}" in the column "birth"' in result.stderr
