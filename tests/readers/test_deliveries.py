"""Deliveries, in directories and in every kind of archive."""

import gzip
import random
import zipfile

import pytest
import synthetic_files as synthetic
from lxml import etree
from synthetic_files import (
    METADATA_YEAR,
    build_alto,
    build_mets,
    read_all,
    read_bytes,
    read_documents,
    summarize_documents,
    write_files,
)

from diachro_fast.readers.document import Skipped, Unit
from diachro_fast.readers.limits import Limits
from diachro_fast.readers.periods import parse_period

MIX = "<mix><BasicImageInformation/></mix>"
PAGES = {"ocr/p1.xml": build_alto("un"), "ocr/p2.xml": build_alto("deux")}
DELIVERY = {**PAGES, "z-mets.xml": build_mets(*PAGES)}
PACKINGS = {
    "zip": synthetic.build_zip,
    "bzip2 zip": lambda files: synthetic.build_zip(files, zipfile.ZIP_BZIP2),
    "lzma zip": lambda files: synthetic.build_zip(files, zipfile.ZIP_LZMA),
    "tar": synthetic.build_tar,
    "tar.gz": lambda files: synthetic.build_tar(files, "gz"),
    "tar.xz": lambda files: synthetic.build_tar(files, "xz"),
    "tar.zst": lambda files: synthetic.build_tar(files, "zst"),
    "zip in tar": lambda files: synthetic.build_tar({"in.zip": synthetic.build_zip(files)}),
    "tar in zip": lambda files: synthetic.build_zip({"in.tar": synthetic.build_tar(files, "bz2")}),
}


def move_to(directory, files):
    return {f"{directory}/{name}": data for name, data in files.items()}


def make_mets(files="", structure="", records=(), attributes=""):
    """Return a METS with the given fileSec content, structure maps and MODS records d1, d2..."""
    sections = "".join(
        f"<dmdSec ID='d{number}'><mdWrap><xmlData><mods>{record}</mods></xmlData></mdWrap></dmdSec>"
        for number, record in enumerate(records, 1)
    )
    return (
        f"<mets xmlns='http://www.loc.gov/METS/' xmlns:x='http://www.w3.org/1999/xlink' "
        f"{attributes}>{sections}<fileSec>{files}</fileSec>{structure}</mets>"
    )


def make_file_group(use, hrefs):
    """Each file's identifier is its reference."""
    files = "".join(f"<file ID='{href}'><FLocat x:href='{href}'/></file>" for href in hrefs)
    return f"<fileGrp USE='{use}'>{files}</fileGrp>"


def make_page(*hrefs, attributes="TYPE='page'"):
    pointers = "".join(f"<fptr FILEID='{href}'/>" for href in hrefs)
    return f"<div {attributes}>{pointers}</div>"


def make_grouped_mets(groups):
    """Return a METS whose nth page has the nth file of each of `groups`."""
    pages = "".join(make_page(*hrefs) for hrefs in zip(*groups.values(), strict=True))
    files = "".join(make_file_group(use, hrefs) for use, hrefs in groups.items())
    return make_mets(files, f"<structMap TYPE='PHYSICAL'><div>{pages}</div></structMap>")


def make_origin(date, attributes=""):
    return f"<originInfo {attributes}><dateIssued>{date}</dateIssued></originInfo>"


@pytest.fixture(params=["directory", *PACKINGS])
def read(request, tmp_path):
    """Return a function that reads files from each kind of container, and returns the rows."""

    def read_files(files, **options):
        data = files if request.param == "directory" else PACKINGS[request.param](files)
        write_files(tmp_path, move_to("dump", files) if data is files else {"dump": data})
        results = read_all(tmp_path / "dump", limits=Limits(member_batch_bytes=3000), **options)
        skipped_paths = [result.path for result in results if isinstance(result, Skipped)]
        assert len(skipped_paths) == len(set(skipped_paths))
        return [result for result in results if not isinstance(result, Skipped)]

    return read_files


def test_delivery_is_one_document_with_each_page_once(read):
    files = {
        **PAGES,
        "ocr/p1.xml.gz": gzip.compress(build_alto("un").encode()),
        "txt/p2.txt": "deux",
        "issue.pdf": synthetic.build_pdf("un deux"),
        "master/p1.jp2": synthetic.JPEG,
        "@eaDir/p1.xml": build_alto("non"),
        "toc/T.xml": build_mets("../ocr/p1.xml", "../ocr/p2.xml", kind="logical"),
        "a-toc.xml": build_mets("ocr/p1.xml", kind="logical"),
        "z.xml": build_mets(["master/p2.jp2", "file://./ocr/p2.xml"], "ocr/p1.xml", order=[10, 9]),
    }
    results = read(move_to("a", files) | move_to("b", DELIVERY) | {"c.txt": "trois"})
    assert summarize_documents(results) == ["un deux", "un deux", "trois"]
    assert results[0].path.endswith("/a")
    assert "/dump/" in results[0].path
    metadata = (results[0].id, results[0].catalogue_date, results[0].message)
    assert metadata == ("ark:/12148/bpt6k12345x", METADATA_YEAR, None)


def test_page_and_folder_units(read):
    files = move_to("a", DELIVERY) | {"b/1.txt": "trois", "b/2.txt": "quatre", "c/1.txt": "cinq"}
    pages = read(files, unit=Unit.PAGE)
    assert summarize_documents(pages) == ["un", "deux", "trois", "quatre", "cinq"]
    assert (pages[1].id, pages[1].catalogue_date) == ("ark:/12148/bpt6k12345x/f2", METADATA_YEAR)
    assert summarize_documents(read(files, unit=Unit.FOLDER)) == ["un deux", "trois quatre", "cinq"]


def test_members_of_every_kind_keep_their_order(read):
    files = {
        "a.xml": build_alto("un"),
        "b.jsonl": synthetic.build_jsonl({"text": "deux"}),
        "c": b"",
        "dé": "trois",
    }
    results = read(files)
    assert summarize_documents(results) == ["un", "deux", "empty", "trois"]
    assert results[-1].path.endswith("/dé")


@pytest.mark.parametrize(
    "href",
    [
        *("file:///./OCR/P2.XML", "ocr\\p2.xml", "ocr/p%32.xml", "ocr/p2.xml.gz", "alto/p2.xml"),
        *("ocr/M0002.xml", "https://example.org/ocr/p2.xml", "../ocr/p2.xml", "img/p2.tif"),
    ],
)
def test_stale_references_find_their_page(tmp_path, href):
    results = read_documents(
        write_files(tmp_path, {**PAGES, "m.xml": build_mets("ocr/p1.xml", href)})
    )
    assert (summarize_documents(results), results[0].message) == (["un deux"], None)


def test_dangling_identifier_finds_its_page(tmp_path):
    manifest = build_mets(*PAGES).replace("FILEID='f1'", "FILEID='gone'")
    assert summarize_documents(
        read_documents(write_files(tmp_path, {**PAGES, "m.xml": manifest}))
    ) == ["un deux"]


def test_missing_and_damaged_pages_are_reported_and_unlisted_files_get_rows(tmp_path):
    files = {**PAGES, "ocr/p3.xml": build_alto("trois")[:-9], "ocr/p9.xml": build_alto("neuf")}
    write_files(tmp_path, {**files, "m.xml": build_mets(*PAGES, "ocr/p3.xml", "ocr/p4.xml")})
    results = read_documents(tmp_path)
    assert summarize_documents(results) == ["un deux", "neuf"]
    assert all(part in results[0].message for part in ("p3.xml", "cut short", "missing", "p4.xml"))
    assert results[0].has_unread_pages


def test_damaged_or_misplaced_manifest_loses_no_page(tmp_path):
    files = move_to("a", {**PAGES, "m.xml": build_mets(*PAGES)[:-9]}) | move_to("b", DELIVERY)
    write_files(tmp_path, {**files, "stray.xml": build_mets(*PAGES)})
    assert summarize_documents(read_documents(tmp_path)) == [
        "missing",
        "truncated",
        "un",
        "deux",
        "un deux",
    ]


def test_no_reference_leads_outside_its_delivery(tmp_path):
    secret = tmp_path / "secret.xml"
    hrefs = ["../secret.xml", str(secret), secret.as_uri(), "link.xml", "out/secret.xml"]
    write_files(tmp_path, {"secret.xml": build_alto("SECRET"), "d/a.xml": build_alto("un")})
    write_files(tmp_path, {"d/m.xml": build_mets("a.xml", *hrefs)})
    (tmp_path / "d/link.xml").symlink_to(secret)
    (tmp_path / "d/out").symlink_to(tmp_path)
    assert summarize_documents(read_documents(tmp_path / "d")) == ["un", "unreadable"]
    assert summarize_documents(read_documents(tmp_path / "d/m.xml")) == ["un"]


def test_many_manifests_in_one_directory(tmp_path):
    for number in range(6):
        write_files(
            tmp_path,
            {f"{number}_1.xml": build_alto(str(number)), f"{number}_2.xml": build_alto("fin")},
        )
        write_files(tmp_path, {f"{number}.mets": build_mets(f"{number}_1.xml", f"{number}_2.xml")})
    assert summarize_documents(read_documents(tmp_path)) == [f"{number} fin" for number in range(6)]


def test_directory_depth_limit(read):
    files = DELIVERY | {
        "a/" * (Limits().max_directory_depth - 1) + "1": "loin",
        "b/" * 300 + "1": "non",
    }
    assert sorted(summarize_documents(read(files))) == ["loin", "too_large", "un deux"]


def test_refnum_pages_and_date(tmp_path):
    views = "".join(f"<vueObjet ordre='{number}'/>" for number in (2, 1))
    manifest = f"<refNum><document><dateEdition>[s.d.]</dateEdition>{views}</document></refNum>"
    pages = {"X/X0000001.xml": build_alto("un"), "X/X0000002.XML": build_alto("deux")}
    results = read_documents(write_files(tmp_path, {**pages, "X0000002.xml": manifest}))
    assert (summarize_documents(results), results[0].catalogue_date) == (["un deux"], "[s.d.]")


def test_long_stream_keeps_its_deliveries_whole(tmp_path):
    limits = Limits(max_buffered_bytes=12_000, member_batch_bytes=1000)
    files = {f"d/{number}/{name}": data for number in range(40) for name, data in DELIVERY.items()}
    results = read_bytes(tmp_path, synthetic.build_tar(files, "gz"), limits=limits)
    assert summarize_documents(results) == ["un deux"] * 40


@pytest.mark.parametrize("packing", ["tar", "zip"])
def test_long_listed_archive_keeps_its_deliveries_whole(tmp_path, packing):
    limits = Limits(max_member_distance=6, member_batch_bytes=2000)
    rng, files, expected = random.Random(0), {}, []
    for number in range(60):
        pages = {f"p{page}.xml": f"d{number}p{page}" for page in range(rng.randrange(5))}
        files |= {f"{number}/ocr/{name}": build_alto(word) for name, word in pages.items()}
        if pages:
            files[f"{number}/mets.xml"] = build_mets(*(f"ocr/{name}" for name in pages))
        else:
            files[f"{number}.txt"] = "seul"
        expected.append(" ".join(pages.values()) or "seul")
    assert (
        summarize_documents(read_bytes(tmp_path, PACKINGS[packing](files), limits=limits))
        == expected
    )


@pytest.mark.parametrize(
    ("unit", "expected"), [("document", ["un deux"]), ("page", ["un", "deux"])]
)
def test_page_text_comes_from_the_file_that_has_text(read, unit, expected):
    groups = {
        "AMD": {"amd/1.xml": MIX, "amd/2.xml": MIX},
        "OTHER": {"other/1.json": '{"width": 9}', "other/2.xml": MIX},
        "OCR-D-SEG": {
            "seg/seg_1.xml": synthetic.build_page_xml(""),
            "seg/seg_2.xml": synthetic.build_page_xml(""),
        },
        "OCR-D-OCR": {
            "ocr/ocr_1.xml": synthetic.build_page_xml("un"),
            "ocr/ocr_2.xml": synthetic.build_page_xml(""),
        },
        "TEXT": {"txt/1.txt": "un", "txt/2.txt": "deux"},
    }
    files = {name: data for group in groups.values() for name, data in group.items()}
    results = read(files | {"mets.xml": make_grouped_mets(groups)}, unit=Unit(unit))
    assert (summarize_documents(results), results[0].message) == (expected, None)


def test_page_whose_only_file_is_a_sidecar_is_reported_missing(read):
    groups = {"TECHMD": ["mix/p1.xml", "mix/p2.xml"], "ALTO": PAGES}
    files = {"mix/p1.xml": MIX, "mix/p2.xml": MIX, "ocr/p1.xml": build_alto("un")}
    results = read(files | {"mets.xml": make_grouped_mets(groups)})
    assert summarize_documents(results) == ["un"]
    assert results[0].message == "1 of 2 pages missing from the delivery: ocr/p2.xml"


def test_damaged_page_is_read_from_its_copy_and_reported(read):
    manifest = make_grouped_mets({"ALTO": ["1.xml"], "TEXT": ["1.txt"]})
    [document] = read({"1.xml": build_alto("un")[:-9], "1.txt": "un", "mets.xml": manifest})
    assert (document.text, document.has_unread_pages) == ("un", True)
    assert "1.xml" in document.message


def test_blank_page_is_no_error_and_does_not_bring_in_the_whole_pdf(read):
    manifest = build_mets(["1.txt", "all.pdf"], ["2.txt", "all.pdf"])
    results = read(
        {"1.txt": "", "2.txt": "deux", "all.pdf": synthetic.build_pdf("deux"), "m.xml": manifest}
    )
    assert (summarize_documents(results), results[0].message) == (["deux"], None)


@pytest.mark.parametrize("unit", ["document", "page"])
@pytest.mark.parametrize("href", ["mix/1.xml", "images/1.jp2", "images/other.jp2"])
def test_delivery_without_ocr_gets_a_row(read, href, unit):
    files = {
        "mix/1.xml": MIX,
        "images/1.jp2": synthetic.JPEG,
        "scan.log": "done",
        "m.xml": build_mets(href),
    }
    assert summarize_documents(read(files, unit=Unit(unit))) == ["image_only"]


def test_unlisted_ocr_is_found_among_sidecars(read):
    sidecars = {"mix/p1.xml": MIX, "mix/p2.xml": MIX}
    assert summarize_documents(
        read(sidecars | PAGES | {"m.xml": build_mets("p1.tif", "mix/p2.xml")})
    ) == ["un deux"]


@pytest.mark.parametrize(
    "pointers",
    [
        "<fptr><seq><area FILEID='a.xml'/><area FILEID='a.xml'/><area FILEID='b.xml'/>"
        "</seq></fptr>",
        "<fptr><seq><area FILEID='t1.txt'/><area FILEID='t2.txt'/></seq></fptr>"
        "<fptr><seq><area FILEID='a.xml'/><area FILEID='b.xml'/></seq></fptr>",
        "<fptr><seq><par><area FILEID='t1.txt'/><area FILEID='a.xml'/></par>"
        "<par><area FILEID='t2.txt'/><area FILEID='b.xml'/></par></seq></fptr>",
        "<fptr FILEID='t1.txt'/><fptr FILEID='t2.txt'/>",
    ],
    ids=["seq", "two seqs", "seq of pars", "numbered series"],
)
def test_sequence_in_one_division_is_several_pages(tmp_path, pointers):
    files = {
        "a.xml": build_alto("un"),
        "b.xml": build_alto("deux"),
        "t1.txt": "un",
        "t2.txt": "deux",
    }
    manifest = make_mets(
        make_file_group("OCR", files), f"<structMap><div>{pointers}</div></structMap>"
    )
    files = {name: data for name, data in files.items() if name in pointers}
    assert summarize_documents(
        read_documents(write_files(tmp_path, files | {"m.xml": manifest}))
    ) == ["un deux"]


def test_mets_2(read):
    files = "".join(f"<file ID='{href}'><FLocat LOCREF='{href}'/></file>" for href in PAGES)
    manifest = (
        "<mets xmlns='http://www.loc.gov/METS/v2'><mdSec>"
        "<mdGrp USE='ADMINISTRATIVE'><md ID='a'><date>2014</date></md></mdGrp>"
        f"<md ID='d' USE='DESCRIPTIVE'>{make_origin(1861)}</md></mdSec><fileSec>{files}</fileSec>"
        f"<structSec><structMap><div MDID='a d'>{''.join(map(make_page, PAGES))}</div></structMap>"
        "</structSec></mets>"
    )
    results = read(PAGES | {"mets.xml": manifest})
    assert (summarize_documents(results), results[0].catalogue_date) == (["un deux"], "1861")


ISSUE_PAGES = [make_page(f"{n}.xml", attributes=f"ID='p{n}' TYPE='page'") for n in (1, 2, 3)]
PHYSICAL_MAP = f"<structMap TYPE='PHYSICAL'><div>{''.join(ISSUE_PAGES)}</div></structMap>"
ISSUE_STRUCTURES = {
    "nested": "<structMap><div TYPE='newspaper' DMDID='d1'>"
    f"<div TYPE='issue' DMDID='d2'>{ISSUE_PAGES[0]}{ISSUE_PAGES[1]}</div>"
    f"<div TYPE='issue' DMDID='d3'>{ISSUE_PAGES[2]}</div></div></structMap>",
    "volumes": f"<structMap><div><div TYPE='volume' DMDID='d2'>{ISSUE_PAGES[0]}{ISSUE_PAGES[1]}"
    f"</div><div TYPE='volume' DMDID='d3'>{ISSUE_PAGES[2]}</div></div></structMap>",
    "logical areas": f"{PHYSICAL_MAP}<structMap TYPE='LOGICAL'><div><div TYPE='ISSUE' DMDID='d2'>"
    "<div><fptr><area FILEID='1.xml'/><area FILEID='2.xml'/></fptr></div></div>"
    "<div TYPE='ISSUE' DMDID='d3'><fptr FILEID='3.xml'/></div></div></structMap>",
    "links": f"{PHYSICAL_MAP}<structMap TYPE='LOGICAL'><div><div ID='i1' TYPE='issue' DMDID='d2'/>"
    "<div ID='i2' TYPE='issue' DMDID='d3'/></div></structMap><structLink>"
    "<smLink x:from='i1' x:to='p1'/><smLink x:from='i1' x:to='p2'/><smLinkGrp>"
    "<smLocatorLink x:href='#i2'/><smLocatorLink x:href='#p3'/></smLinkGrp></structLink>",
}


@pytest.mark.parametrize("structure", ISSUE_STRUCTURES)
def test_each_issue_of_a_mets_gets_a_row(tmp_path, structure):
    files = {"1.xml": build_alto("un"), "2.xml": build_alto("deux"), "3.xml": build_alto("trois")}
    records = map(make_origin, ["1821", "1861-03-01", "1870-11-20"])
    manifest = make_mets(make_file_group("OCR", files), ISSUE_STRUCTURES[structure], records)
    issues = read_documents(write_files(tmp_path, files | {"mets.xml": manifest}))
    assert summarize_documents(issues) == ["un deux", "trois"]
    assert [issue.catalogue_date for issue in issues] == ["1861-03-01", "1870-11-20"]
    assert [issue.name for issue in issues] == [f"{tmp_path}#issue={number}" for number in (1, 2)]
    pages = read_documents(tmp_path, unit=Unit.PAGE)
    assert [page.catalogue_date[:4] for page in pages] == ["1861", "1861", "1870"]


@pytest.mark.parametrize("has_inner_manifest", [False, True])
@pytest.mark.parametrize("unit", ["document", "folder"])
def test_hathitrust_volume_with_its_pages_in_a_zip(read, has_inner_manifest, unit):
    files = {}
    for volume, words in {"uc1.b11": ("un", "deux"), "uc1.b22": ("trois", "quatre")}.items():
        texts = {f"0000000{number}.txt": word for number, word in enumerate(words, 1)}
        hocr = {
            name.replace("txt", "html"): synthetic.build_hocr(word) for name, word in texts.items()
        }
        files[f"{volume}.mets.xml"] = manifest = make_grouped_mets({"ocr": texts, "coordOCR": hocr})
        members = texts | hocr | ({"inner.mets.xml": manifest} if has_inner_manifest else {})
        files[f"{volume}.zip"] = synthetic.build_zip(move_to(volume, members))
    results = read(files, unit=Unit(unit))
    assert summarize_documents(results) == ["un deux", "trois quatre"]
    assert [document.message for document in results] == [None, None]


def make_item(identifier, text, base=None):
    """Return the files of an Internet Archive item."""
    derivatives = {
        "_djvu.txt": text,
        "_hocr.html": synthetic.build_hocr(text),
        "_abbyy.gz": gzip.compress(synthetic.build_abbyy(text).encode()),
        ".pdf": synthetic.build_pdf(text),
        ".epub": synthetic.build_zip({"mimetype": "application/epub+zip"}),
        "_jp2.zip": synthetic.build_zip({"1.jp2": synthetic.JPEG}),
        "_scandata.xml": "<book/>",
        "_page_numbers.json": '{"pages": []}',
    }
    record = f"<identifier>{identifier}</identifier><addeddate>2010</addeddate><date>1861</date>"
    return {
        **{(base or identifier) + suffix: data for suffix, data in derivatives.items()},
        f"{identifier}_files.xml": "<files/>",
        f"{identifier}_meta.xml": f"<metadata>{record}</metadata>",
    }


def test_internet_archive_item_is_one_row(read):
    files = move_to("a", make_item("essai00", "un", base="Essai #1"))
    files |= move_to("b", make_item("essai", "deux") | make_item("essai_2", "trois"))
    results = read(files | {"b/essai_notes.txt": "quatre"})
    rows = [(document.text.strip(), document.id, document.catalogue_date) for document in results]
    assert set(rows) == {
        *(("un", "essai00", "1861"), ("deux", "essai", "1861"), ("trois", "essai_2", "1861")),
        ("quatre", None, None),
    }
    assert len(rows) == 4


def test_internet_archive_item_without_ocr_gets_a_row(read):
    names = ("essai_meta.xml", "essai_jp2.zip", "essai_files.xml")
    files = {name: make_item("essai", "un")[name] for name in names}
    assert summarize_documents(read(files)) == ["image_only"]


def test_ndnp_batch_gives_one_row_an_issue(read):
    manifest = make_grouped_mets({"derivative": ["0003.pdf"], "ocr": ["0003.xml"]})
    issue = {
        "0003.xml": build_alto("un"),
        "0003.pdf": synthetic.build_pdf("un"),
        "0003.jp2": synthetic.JPEG,
    }
    issue |= {"1861030101.xml": manifest, "1861030101_1.xml": manifest}
    reel_type = "TYPE='urn:library-of-congress:ndnp:microfilmReel'"
    reel = make_mets(make_file_group("ocr", ["0001.xml"]), attributes=reel_type)
    files = {"batch.xml": "<batch/>", "sn1/r/0001.xml": build_alto("mire"), "sn1/r/r.xml": reel}
    assert summarize_documents(read(files | move_to("sn1/r/1861030101", issue))) == ["un"]


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("0123_metadata.xml", make_mets(records=[make_origin(1861)])),
        ("0123_metadata.xml", f"<mods>{make_origin(1861)}</mods>"),
        ("mets.xml", make_mets(records=[make_origin(1861)])),
    ],
    ids=["mets", "mods", "other name"],
)
def test_record_without_files_takes_the_numbered_pages_beside_it(read, name, record):
    results = read(
        {name: record, "ALTO/0123_10.xml": build_alto("deux"), "ALTO/0123_9.xml": build_alto("un")}
    )
    assert (summarize_documents(results), results[0].catalogue_date) == (["un deux"], "1861")


def test_record_without_files_does_not_merge_separate_issues(tmp_path):
    files = {"a/1.xml": build_alto("un"), "b/1.xml": build_alto("deux"), "mets.xml": make_mets()}
    assert summarize_documents(read_documents(write_files(tmp_path, files))) == ["un", "deux"]


def make_dates(*dates):
    elements = (f"<dateIssued {attributes}>{date}</dateIssued>" for attributes, date in dates)
    return f"<originInfo>{''.join(elements)}</originInfo>"


START, END, APPROXIMATE = "point='start'", "point='end'", " qualifier='approximate'"
ORIGINAL = f"<relatedItem type='original'>{make_origin(1861)}</relatedItem>"
RECORD_DATES = [
    (make_dates((START, 1861), (END, 1891)), "1861/1891", "1861/1891"),
    (make_dates(("", "[18--]"), (END, 1899), (START, 1800)), "1800/1899", "1800/1899"),
    (make_dates((START + APPROXIMATE, 1861), (END, 1891)), "1861~/1891", "1861~/1891~"),
    (make_dates((START, "1861-03-01"), (END, "1862-04-02")), "1861-03-01/1862-04-02", "1861/1862"),
    (make_dates((START, 1861), (END, 9999)), "1861/..", "1861/.."),
    (make_dates((END, 1891)), "../1891", "../1891"),
    (make_dates((START, 1861), (END, "")), "1861", "1861"),
    (make_dates((APPROXIMATE, 1861)), "1861~", "1861~"),
    (make_dates(("qualifier='questionable'", 1861)), "1861?", "1861~"),
    (make_dates(("qualifier='inferred'", "[1849..1860]")), "[1849..1860]", "1849/1860"),
    (make_origin(2014, "eventType='digitization'") + make_origin(1861), "1861", "1861"),
    (
        "<originInfo><dateIssued>2014</dateIssued><edition>[Electronic ed.]</edition></originInfo>"
        + ORIGINAL,
        *("1861", "1861"),
    ),
    (make_origin(2014) + "<digitalOrigin>reformatted</digitalOrigin>" + ORIGINAL, "1861", "1861"),
    (f"<relatedItem type='host'>{make_origin(1821)}</relatedItem>", None, None),
    ("<datafield tag='260'><subfield code='c'>1861.</subfield></datafield>", "1861.", "1861"),
]


@pytest.mark.parametrize(("record", "date", "years"), RECORD_DATES, ids=range(len(RECORD_DATES)))
def test_publication_date_of_a_record(tmp_path, record, date, years):
    manifest = make_mets(make_file_group("OCR", PAGES), records=[record])
    [document] = read_documents(write_files(tmp_path, PAGES | {"mets.xml": manifest}))
    assert document.catalogue_date == date
    assert (date and str(parse_period(date))) == years


@pytest.mark.parametrize(("issue_record", "expected"), [(make_origin(1861), "1861"), ("", None)])
def test_date_of_the_title_record_is_not_the_date_of_the_issue(tmp_path, issue_record, expected):
    structure = (
        "<structMap TYPE='LOGICAL'><div TYPE='newspaper' DMDID='d1'><div TYPE='issue' DMDID='d2'/>"
        "</div></structMap>"
    )
    manifest = make_mets(
        make_file_group("OCR", PAGES), structure, [make_origin(1821), issue_record]
    )
    [document] = read_documents(write_files(tmp_path, PAGES | {"mets.xml": manifest}))
    assert document.catalogue_date == expected


@pytest.mark.parametrize("structure", ISSUE_STRUCTURES)
def test_mutated_mets_raises_no_internal_error_and_gives_a_row(tmp_path, structure):
    files = {"1.xml": build_alto("un"), "2.xml": build_alto("deux"), "3.xml": build_alto("trois")}
    records = [record for record, _, _ in RECORD_DATES[:3]]
    manifest = make_mets(make_file_group("OCR", files), ISSUE_STRUCTURES[structure], records)
    write_files(tmp_path, files)
    rng = random.Random(structure)
    for _ in range(100):
        root = etree.fromstring(manifest)
        elements = list(root.iter())
        for element, other in zip(
            rng.sample(elements[1:], 4), rng.sample(elements, 4), strict=True
        ):
            if element.attrib and rng.random() < 0.5:
                del element.attrib[rng.choice(element.keys())]
            elif other is element or element in other.iterancestors():
                element.tag = rng.choice(elements).tag
            else:
                other.append(element)
        results = read_documents(write_files(tmp_path, {"mets.xml": etree.tostring(root)}))
        assert results
        assert "internal_error" not in summarize_documents(results)
