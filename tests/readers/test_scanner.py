"""The C scanner, against a reference implementation on lxml's tree."""

import importlib.util
import random
import shutil
import subprocess
import sys
import sysconfig
from xml.sax.saxutils import escape

import pytest
import synthetic_files as synthetic
from lxml import etree

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError
from diachro_fast.readers._scanner import scan
from diachro_fast.readers.ocr_xml import extract_ocr_text

NATIVE_DIRECTORY = synthetic.ROOT / "native"
WORDS = [
    *("le", "été", "l'État", "a>b", "<", "&", "&amp;", '"x"', "CONTENT='y'", "a CONTENT="),
    *("/>", "fin-", "œ", ""),
]
NOISE = [
    *("", "", "\n  ", "<!-- <String CONTENT='no'/> -->", "<?pi <String ?>", "a/> b", "<SP/>"),
    *("<![CDATA[<String CONTENT='no'/>]]>", "<SP ID='a>' />", "<Shape ID='/>'></Shape >"),
]


def extract_with_lxml(xml):
    lines, skips_second_part, follows_first_part = [], False, False
    for line in etree.fromstring(xml).iter("{*}TextLine"):
        words = []
        for element in line.iter("{*}String", "{*}HYP"):
            subs_type = element.get("SUBS_TYPE")
            complete_word = element.get("SUBS_CONTENT", "").strip()
            is_hyphenated = element.tag.endswith("HYP") and not follows_first_part
            if element.tag.endswith("String"):
                word = element.get("CONTENT", "").strip()
                follows_first_part = bool(subs_type == "HypPart1" and complete_word)
                if follows_first_part:
                    word, skips_second_part = complete_word, True
                elif subs_type == "HypPart2" and skips_second_part:
                    word, skips_second_part = "", False
                words += [word] if word else []
                is_hyphenated = word and subs_type == "HypPart1" and not complete_word
            if is_hyphenated and words and not words[-1].endswith("-"):
                words[-1] += "-"
        lines += [" ".join(words) + "\n"] if words else []
    return "".join(lines)


def generate_alto(rng):
    prefix = rng.choice(["", "a:"])
    is_simple = rng.random() < 0.5  # eligible for the scanner's vectorized path

    def generate_attribute(name, value):
        quote = '"' if is_simple else rng.choice("'\"")
        value = escape(value, {quote: "&apos;" if quote == "'" else "&quot;"})
        value = value.replace("é", rng.choice(["é", "&#233;", "&#xE9;"]))
        value = value.replace("&gt;", rng.choice(["&gt;", ">"]))
        if is_simple:
            return f' {name}="{value}"'
        return rng.choice([" ", "\n\t"]) + name + rng.choice(["=", " = "]) + quote + value + quote

    def generate_string():
        values = {
            "CONTENT": rng.choice(WORDS),
            "ID": rng.choice(WORDS),
            "WC": "0" * rng.randrange(240),
        }
        if rng.random() < 0.2:
            values["XCONTENT"] = "no"
        if rng.random() < 0.4:
            values["SUBS_TYPE"] = rng.choice(["HypPart1", "HypPart2", "Abbreviation"])
            values["SUBS_CONTENT"] = rng.choice(["entier", "président", ""])
        pairs = rng.sample(list(values.items()), len(values))
        end = rng.choice(["/>", " />", f"><Glyph CONTENT='n'/></{prefix}String>"])
        return f"<{prefix}String{''.join(generate_attribute(*pair) for pair in pairs)}{end}"

    def generate_line():
        strings = "".join(generate_string() + rng.choice(NOISE) for _ in range(rng.randrange(5)))
        hyphen = rng.choice(["", f"<{prefix}HYP CONTENT='\xad'/>"])
        return f"<{prefix}TextLine>{strings}{hyphen}</{prefix}TextLine>"

    lines = "".join(generate_line() for _ in range(rng.randrange(6)))
    prolog = rng.choice(["", "<?xml version='1.0'?>", "<!DOCTYPE alto [<!ELEMENT a ANY>]>"])
    return f"{prolog}<{prefix}alto xmlns:a='urn:a'>{lines}</{prefix}alto>".encode()


@pytest.fixture
def compiler():
    return shutil.which("cc") or pytest.skip("no C compiler")


def test_random_alto_matches_lxml():
    rng = random.Random(0)
    for _ in range(3000):
        xml = generate_alto(rng)
        assert extract_ocr_text(xml) == extract_with_lxml(xml), xml


def test_real_alto_matches_lxml(shared):
    paths = [
        path
        for path in (shared / "formats").rglob("*.xml")
        if b"TextLine" in path.read_bytes() and path.parent.name != "page"
    ]
    assert len(paths) >= 20
    for path in paths:
        xml = decode_bytes(path.read_bytes())
        expected = extract_with_lxml(xml[xml.index("?>") + 2 :].encode())
        assert extract_ocr_text(path.read_bytes()).split() == expected.split(), path


def test_truncation_is_detected_at_every_offset():
    rng = random.Random(1)
    for _ in range(30):
        xml = generate_alto(rng)
        assert {scan(xml[:end])[0] for end in range(len(xml))} == {"truncated"}, xml


@pytest.mark.parametrize(
    ("xml", "status"),
    [
        (b"<alto><a></b></alto>", "damaged"),
        (b"<alto><String CONTENT=a/></alto>", "damaged"),
        (b"<!DOCTYPE a [<!ENTITY x SYSTEM 'secret'>]><alto/>", "unsupported"),
        (b"<alto>" + b"<a>" * 300, "too_large"),
    ],
)
def test_invalid_xml_raises_with_its_status(xml, status):
    with pytest.raises(ReadError) as error_info:
        extract_ocr_text(xml)
    assert error_info.value.error_status == status


def test_abbyy_variants_are_ignored_and_pages_are_separated():
    xml = b"""<document><page><line><formatting>
      <wordRecVariants><variantText><charParams>x</charParams></variantText></wordRecVariants>
      <charParams><charRecVariants><charRecVariant>y</charRecVariant></charRecVariants>
        a</charParams><charParams> </charParams><charParams>&amp;</charParams>
      </formatting></line></page><page><line><formatting>no boxes</formatting></line></page>
    </document>"""
    assert extract_ocr_text(xml) == "a &\n\fno boxes\n"


@pytest.mark.skipif(sys.platform != "linux", reason="the linker options are those of Linux")
def test_standard_c_build_matches_vectorized_build(tmp_path, compiler):
    # The macro makes any use of a GNU attribute a syntax error, once the system headers are read.
    (tmp_path / "standard.c").write_text(
        "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n#include <string.h>\n"
        '#undef __GNUC__\n#define __attribute__(...) @\n#include "scanner.c"\n'
    )
    include_options = ["-I", NATIVE_DIRECTORY, "-I", sysconfig.get_path("include")]
    strict_options = ["-std=c11", "-pedantic-errors", "-Wall", "-Werror", "-c", "standard.c"]
    link_options = ["-shared", "standard.o", NATIVE_DIRECTORY / "module.c", "-o", "_scanner.so"]
    for options in (strict_options, link_options):
        subprocess.run([compiler, "-fPIC", *include_options, *options], cwd=tmp_path, check=True)
    spec = importlib.util.spec_from_file_location("_scanner", tmp_path / "_scanner.so")
    standard_scanner = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(standard_scanner)
    rng = random.Random(2)
    for xml in [
        synthetic.build_abbyy(synthetic.TEXT).encode(),
        *(generate_alto(rng) for _ in range(1000)),
    ]:
        assert standard_scanner.scan(xml) == scan(xml), xml


def test_fuzzer_finds_no_error_under_sanitizers(tmp_path, compiler):
    flags = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    (tmp_path / "probe.c").write_text("int main(void) { return 0; }")
    if subprocess.run([compiler, *flags, "probe.c"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("the compiler has no sanitizers")
    sources = [NATIVE_DIRECTORY / "fuzz.c", NATIVE_DIRECTORY / "scanner.c"]
    subprocess.run([compiler, *flags, *sources, "-o", tmp_path / "fuzz"], check=True)
    samples = [synthetic.build_alto("un été").encode(), synthetic.build_abbyy("un été").encode()]
    for index, sample in enumerate([*samples, generate_alto(random.Random(5))]):
        (tmp_path / str(index)).write_bytes(sample)
    process = subprocess.run(
        ["./fuzz", "60000", "0", "1", "2"],
        cwd=tmp_path,
        env={"ASAN_OPTIONS": "detect_leaks=0"},  # leak detection fails in many containers
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert all(map(int, process.stdout.split())), "some status was never reached"
