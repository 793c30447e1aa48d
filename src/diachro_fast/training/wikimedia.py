"""Downloading birth years from Wikipedia and Wikidata, with rate limiting, retries and a cache."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import unquote

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from diachro_fast.errors import DiachroError
from diachro_fast.files import translate_write_errors, write_atomically
from diachro_fast.training.resources import Person, parse_exact_year

ENDPOINTS = {
    "wikipedia": "https://fr.wikipedia.org/w/api.php",
    "wikidata": "https://query.wikidata.org/sparql",
}
MAX_ATTEMPTS = 6
# Wikimedia allows 200 requests per minute, and Wikidata allows 60 seconds per query.
REQUEST_INTERVAL_SECONDS = 0.35
RATE_LIMIT_DELAY_SECONDS = 60

_RETRYABLE_STATUSES = (429, 500, 502, 503, 504)
# These include a connection that is closed, reset or stalled in the middle of the body.
_RETRYABLE_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
)
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

_ARTICLE_NAMESPACE, _CATEGORY_NAMESPACE = 0, 14
_CATEGORY_MEMBERS_PARAMETERS = {
    "action": "query",
    "list": "categorymembers",
    "cmtype": "page|subcat",
    "cmlimit": "500",
    "format": "json",
    "formatversion": "2",
    "maxlag": "5",
}
# P569 and P570 are the dates of birth and death. Their `wdt:` values omit the precision, so that
# "19th century" looks like an exact date. The value node has it: 9 is a year, and more is finer.
_BIRTHS_QUERY = Template("""PREFIX wd: <http://www.wikidata.org/entity/>
PREFIX wdt: <http://www.wikidata.org/prop/direct/>
PREFIX p: <http://www.wikidata.org/prop/>
PREFIX psv: <http://www.wikidata.org/prop/statement/value/>
PREFIX wikibase: <http://wikiba.se/ontology#>
PREFIX schema: <http://schema.org/>
PREFIX xsd: <http://www.w3.org/2001/XMLSchema#>
SELECT ?article ?death ?country WHERE {
  ?person wdt:P569 ?birth .
  FILTER(?birth >= "$year-01-01T00:00:00Z"^^xsd:dateTime
    && ?birth < "$next_year-01-01T00:00:00Z"^^xsd:dateTime)
  ?person wdt:P31 wd:Q5 .
  ?article schema:about ?person ; schema:isPartOf <https://fr.wikipedia.org/> .
  ?person p:P569 ?birthStatement .
  ?birthStatement a wikibase:BestRank ; psv:P569 ?birthValue .
  ?birthValue wikibase:timeValue ?birth ; wikibase:timePrecision ?birthPrecision .
  FILTER(?birthPrecision >= 9)
  OPTIONAL {
    ?person p:P570 ?deathStatement .
    ?deathStatement a wikibase:BestRank ; psv:P570 ?deathValue .
    ?deathValue wikibase:timeValue ?death ; wikibase:timePrecision ?deathPrecision .
    FILTER(?deathPrecision >= 9)
  }
  OPTIONAL { ?person wdt:P27 ?country . FILTER(?country = wd:Q142) }
} LIMIT 1000000""")


class ServiceError(DiachroError):
    """A Wikimedia service is unreachable, or a request failed permanently."""


@dataclass(frozen=True)
class ClientConfig:
    """The timing of a `WikimediaClient`.

    Attributes:
        connect_timeout: The seconds to wait for a connection.
        read_timeout: The seconds to wait for the next bytes of a response.
        sleep: Waits for a number of seconds. None stands for `time.sleep`.
    """

    connect_timeout: float = 20
    read_timeout: float = 120
    sleep: Callable[[float], None] | None = None


class WikimediaClient:
    """Sends rate-limited requests, and caches each response so that a failed run can resume.

    Args:
        url: The endpoint.
        contact: The e-mail address or URL that Wikimedia requires in the User-Agent.
        cache_directory: Holds the responses. It is created on demand, and the caller deletes it.
        config: The timeouts and the sleep function.
    """

    def __init__(self, url: str, contact: str, cache_directory: Path, config: ClientConfig) -> None:
        self._url, self._cache_directory = url, cache_directory
        self._timeout = (config.connect_timeout, config.read_timeout)
        self._sleep = config.sleep or time.sleep
        self._session = requests.Session()
        self._session.headers["User-Agent"] = (
            f"diachro-fast/{version('diachro-fast')} ({contact}) requests/{version('requests')}"
        )
        self._session.headers["Accept"] = "application/sparql-results+json, application/json"

    def close(self) -> None:
        """Close the pooled connections."""
        self._session.close()

    def fetch_json[T](
        self, method: str, parameters: dict[str, str], parse: Callable[[Any], T]
    ) -> T:
        """Return the parsed JSON response to a request, from the cache if it is there.

        A network error, a retryable status or a malformed body is retried with exponential backoff.

        Args:
            method: "GET" or "POST".
            parameters: The query string of a GET, or the form of a POST.
            parse: Converts the decoded JSON. If it raises, the body counts as malformed.

        Raises:
            ServiceError: After `MAX_ATTEMPTS` attempts, or after an error that is not retryable.
            OutputError: If the response cannot be cached.
        """
        cache_key = hashlib.sha256(json.dumps([self._url, parameters]).encode()).hexdigest()[:32]
        cache_path = self._cache_directory / f"{cache_key}.json"
        with suppress(OSError, *_PARSE_ERRORS):
            return parse(json.loads(cache_path.read_bytes()))

        query, form = (parameters, None) if method == "GET" else (None, parameters)
        delay = REQUEST_INTERVAL_SECONDS
        for attempt in range(MAX_ATTEMPTS):
            self._sleep(delay)
            delay = 4 * REQUEST_INTERVAL_SECONDS * 2**attempt
            try:
                response = self._session.request(
                    method, self._url, query, form, timeout=self._timeout, stream=True
                )
                # Read from the headers, which arrive even if the body is then truncated.
                delay = max(delay, _get_required_delay(response))
                with response:
                    response.raise_for_status()
                    body = response.content
            except requests.RequestException as error:
                reason = str(error)[-300:]
                if not _is_retryable(error):
                    raise self._make_error(reason) from error
                continue
            try:
                result = parse(json.loads(body))
            except _PARSE_ERRORS:
                # A lagging replica and a query timeout both respond with the status 200.
                reason = f"the response is truncated or is an error: {response.text[:200]!r}"
                continue
            with translate_write_errors(cache_path):
                self._cache_directory.mkdir(exist_ok=True)
            write_atomically(cache_path, body)
            return result
        raise self._make_error(reason)

    def _make_error(self, reason: str) -> ServiceError:
        return ServiceError(
            f"{self._url} failed ({reason}): the responses so far are cached, so run the same "
            "command again to resume"
        )


def _is_retryable(error: requests.RequestException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _RETRYABLE_STATUSES
    return isinstance(error, _RETRYABLE_ERRORS)


def _get_required_delay(response: requests.Response) -> float:
    """Return the seconds in Retry-After. Without a valid one, a 429 requires a minute."""
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    return RATE_LIMIT_DELAY_SECONDS if response.status_code == HTTPStatus.TOO_MANY_REQUESTS else 0


def fetch_wikipedia_births(client: WikimediaClient, year: int) -> Iterator[Person]:
    """Yield the articles in the birth category of `year`, and in its subcategories by month.

    Raises:
        ServiceError: If a request through `client` fails.
    """
    categories = [f"Catégorie:Naissance en {year}"]
    month_pattern = re.compile(rf"Catégorie:Naissance en \w+ {year}")
    for category in categories:
        for namespace, title in _fetch_category_members(client, category):
            is_month = namespace == _CATEGORY_NAMESPACE and month_pattern.fullmatch(title)
            if namespace == _ARTICLE_NAMESPACE:
                yield Person(title, year, death=0, is_french=False)
            elif is_month and title not in categories:
                categories.append(title)


def fetch_wikidata_births(client: WikimediaClient, year: int) -> list[Person]:
    """Return the humans born in `year` who have an article in the French Wikipedia.

    A birth or death date that is coarser than a year is ignored. The service has no pagination, so
    each query covers a single year.

    Raises:
        ServiceError: If the request through `client` fails.
    """
    query = _BIRTHS_QUERY.substitute(year=f"{year:04}", next_year=f"{year + 1:04}")
    return client.fetch_json("POST", {"query": query}, partial(_parse_bindings, year))


def _fetch_category_members(client: WikimediaClient, category: str) -> Iterator[tuple[int, str]]:
    """Yield the namespace and title of each member, until a continuation is empty or repeated."""
    continuations: list[dict[str, str]] = [{}]
    for continuation in continuations:
        parameters = _CATEGORY_MEMBERS_PARAMETERS | {"cmtitle": category} | continuation
        members, next_continuation = client.fetch_json("GET", parameters, _parse_category_members)
        yield from members
        if next_continuation not in continuations:
            continuations.append(next_continuation)


def _parse_category_members(payload: Any) -> tuple[list[tuple[int, str]], dict[str, str]]:
    pages = payload["query"]["categorymembers"]
    members = [(int(page["ns"]), str(page["title"])) for page in pages]
    return members, dict(payload.get("continue", {}))


def _parse_bindings(birth_year: int, payload: Any) -> list[Person]:
    return [
        Person(
            name=unquote(binding["article"]["value"].partition("/wiki/")[2]).replace("_", " "),
            birth=birth_year,
            death=parse_exact_year(binding.get("death", {}).get("value", "")) or 0,
            is_french="country" in binding,
        )
        for binding in payload["results"]["bindings"]
    ]
