"""The grammar of catalogue dates."""

import datetime
import random

import pytest
from edtf import parse_edtf

from diachro_fast.readers.periods import (
    MAX_PERIOD_YEAR,
    MIN_PERIOD_YEAR,
    DateParseError,
    parse_period,
    parse_year,
)

VALID_DATES = {
    "1855": [
        *("1855", " 1855. ", "[1855]", "(1855)", "1855.0", "1 855", "１８５５", "18[55]"),
        *("01.08.1855", "8/31/1855", "31-08-1855", "1855/08/01", "1855-08", "08/1855", "18550801"),
        *("1855-08-01T00:00:00Z", "1855-08-01 00:00:00", "01/08/1855 00:00", "1855-00-00"),
        *("3 mars 1855", "1er AOÛT 1855", "samedi 3 févr. 1855", "3-10 déc. 1855", "3.III.1855"),
        *("March 3rd, 1855", "03-Mar-1855", "janvier-juin 1855", "1855 (3 mars)", "1855-Mar-03"),
        *("MDCCCLV", "M.DCCC.LV.", "M. DCCC. LV", "impr. 1855", "DL 1855", "cop. 1855", "©1855"),
        *("1845 [i.e. 1855]", "Paris : Hachette, 1855", "Paris, 1855", "l'an 1855", "été 1855"),
        *("s.d. [1855]", "1855-XX-XX", "10 7bre 1855", "1855, 3 mars", "du 3 au 10 mars 1855"),
        *("1855-03-01T10:10:10+04", "1855-21", "1855-XX-01", "1855-0X", "1845 [that is, 1855]"),
        *("XIXe siècle [1855]", "℗1855", "1855-03/1855-04"),
        *("-3623961600", "-3623961600000", "-3623961600000.0", "-3623961600000000000"),
    ],
    "1904": ["1904-10", "1904-05"],
    "1855~": [
        "[ca 1855]",
        "[1855?]",
        "vers 1855",
        "c. 1855",
        "circa 1855",
        "1855~",
        "ca1855",
        "[approximately 1855]",
        "1855-06?",
        "1855?-06-11",
        "1855-~06-11",
        "1855-06-11%",
        "aux environs de 1855",
    ],
    "1855/1856": [
        *("1855/56", "1855-56", "1855-6", "1855–1856", "[1855 ou 1856]", "1855 - 1856"),
        *("1855-12-01/1856-01-31", "déc. 1855-janv. 1856", "[entre 1855 et 1856]", "[1855..1856]"),
        *("1855/12/01-1856/01/31", "01.12.1855-31.01.1856", "1 déc. 1855-3 janv. 1856"),
        *("1855-06/1856-08", "[between 1855 and 1856]", "[1855-06..1856-01]", "{1855,1856}"),
        *("1855-21/1856-22", "[between March 13, 1855 and July 10, 1856]"),
    ],
    "1880/1968": ["1880-1968", "de 1880 à 1968"],
    "1899/1900": ["1899/00", "1899-00"],
    "1904/1905": ["1904/05"],
    "1850/1859": [
        "185.",
        "[185-]",
        "185?",
        "185X",
        "185u",
        "années 1850",
        "1850s",
        "[185.]",
        "185X-03-01",
    ],
    "1850~/1859~": ["[185-?]"],
    "1850/1869": ["185.-186."],
    "1800/1899": ["18..", "[18--]", "18XX", "18??", "18…", "18XX-XX-XX"],
    "1800/1999": ["18..-19.."],
    "1801/1900": ["XIXe siècle", "19e s.", "19th century", "XIXᵉ siècle", "XIXème", "19ème siècle"],
    "1701/1900": ["XVIIIe-XIXe siècles"],
    "1867/1900": ["fin du XIXe siècle", "late 19th century"],
    "1851/1900": ["seconde moitié du XIXe siècle"],
    "1803/1804": ["an XII", "An 12", "l'an XII de la République", "an XII-1804", "nivôse an XII"],
    "1799": [
        "18 brumaire an VIII",
        "5e jour complémentaire an VII",
        "4 nivôse an VIII",
        "18 brum. an 8",
        "octidi 18 brumaire an huit",
    ],
    "1794": [
        "9 thermidor an II",
        "20 nivôse an II",
        "2e sans-culottide de l'an II",
        "an III [=1794]",
        "an III (1794)",
    ],
    "1793/1794": [
        "An. 2",
        "l'an second de la République française, une et indivisible",
        "brumaire-floréal an II",
        "11 nivôse an II",
    ],
    "1798/1800": [
        "an VII-VIII",
        "ans 7 et 8",
        "an VII-an VIII",
        "1er vendémiaire an VII-3 floréal an VIII",
    ],
    "1801/1802": ["an dix", "an X"],
    "1920/1921": ["1920-21"],
    "1985": ["473385600000", "473385600"],
    "../1855": ["avant 1855", "[before 1855]", "../1855", "pas après 1855", "/1855", "../1855-04"],
    "1855/..": [
        "après 1855",
        "1855-",
        "1855-....",
        "1855/..",
        "1855-9999",
        "[pas avant 1855]",
        "1855-03/..",
        "1855-03/",
    ],
}
INVALID_DATES = {
    "two digits": ["03/03/55", "3 mars 55", "55", "1.8.21", "Mar-55", "12-10-11"],
    "serial number": ["20149", "-16374", "3456", "1855.5"],
    "time of day": ["00:00:00"],
    "backwards": ["1968-1880", "1855-43"],
    "not understood": [
        "réimpr. de 1855",
        "tome 3",
        "45.13.1855",
        "185",
        "1855 av. J.-C.",
        "9782070360024",
    ],
    "ambiguous": ["864000000"],
    "no year": ["3 mars", "vers"],
    "Roman": ["MDCCCVL"],
    "Republican": ["an XX"],
    "characters": ["1855 " * 100],
}


def flatten_cases(table):
    return [(date, key) for key, spellings in table.items() for date in spellings]


@pytest.mark.parametrize(("date", "years"), flatten_cases(VALID_DATES))
def test_valid_date_is_parsed(date, years):
    assert str(parse_period(date)) == years


@pytest.mark.parametrize(
    "date",
    [
        "",
        " ",
        "[s.d.]",
        "S. D.",
        "sans date",
        "n.d.",
        "[s.l.n.d.]",
        "?",
        "N/A",
        "0000",
        "[s/d/]",
        "#N/A",
        "sine anno",
        "[date of publication not identified]",
    ],
)
def test_missing_date_is_none(date):
    assert parse_period(date) is None


@pytest.mark.parametrize(("date", "reason"), flatten_cases(INVALID_DATES))
def test_invalid_date_raises_with_its_reason(date, reason):
    with pytest.raises(DateParseError, match=reason):
        parse_period(date)


def test_period_is_formatted_in_edtf():
    for years in VALID_DATES:
        assert str(parse_edtf(years)) == years


def test_random_date_in_any_format_gives_its_year():
    rng = random.Random(1)
    forms = ["%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%A %d %b %Y"]
    for _ in range(3000):
        day = datetime.date(1450, 1, 1) + datetime.timedelta(rng.randrange(200_000))
        date = day.strftime(rng.choice([*forms, "%Y-%m", "%m.%Y", "%d-%m-%Y", "%Y/%m/%d"]))
        assert parse_period(date) == (day.year, day.year, False), date


@pytest.mark.parametrize(
    ("date", "options", "expected"),
    [
        ("1855.0", {}, 1855),
        ("3 mars 1855", {}, 1855),
        ("1855-1860", {}, None),
        ("55", {}, None),
        ("0742-04-02", {"min_year": 0}, 742),
        ("vers 1855", {}, 1855),
        ("vers 1855", {"allow_approximate": False}, None),
    ],
)
def test_parse_year_accepts_only_a_single_year(date, options, expected):
    assert parse_year(date, **options) == expected


def test_fuzzed_date_is_parsed_or_rejected():
    rng = random.Random(2)
    seeds = [date for date, _ in flatten_cases(VALID_DATES) + flatten_cases(INVALID_DATES)]
    for _ in range(20_000):
        letters = list(rng.choice(seeds) + rng.choice(["", "-", " "]) * 2 + rng.choice(seeds))
        start = rng.randrange(len(letters))
        del letters[start : start + rng.randrange(20)]
        for _ in range(rng.randrange(3)):
            letters.insert(rng.randint(0, len(letters)), rng.choice("019-./[]?xmi \0²٣\udc80İ"))
        try:
            period = parse_period("".join(letters))
        except DateParseError as error:
            assert str(error)
        else:
            assert (
                period is None or MIN_PERIOD_YEAR <= period.first <= period.last <= MAX_PERIOD_YEAR
            )
