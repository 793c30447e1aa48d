"""A range or an approximate date in a document's own header is audited as such."""

import pytest

METS = """<mets xmlns="http://www.loc.gov/METS/" xmlns:xlink="http://www.w3.org/1999/xlink">
<dmdSec ID="d"><mdWrap MDTYPE="MODS"><xmlData><mods xmlns="http://www.loc.gov/mods/v3">
<originInfo>{dates}</originInfo></mods></xmlData></mdWrap></dmdSec>
<fileSec><fileGrp><file ID="p"><FLocat LOCTYPE="URL" xlink:href="1.txt"/></file></fileGrp></fileSec>
<structMap TYPE="PHYSICAL"><div><div ORDER="1"><fptr FILEID="p"/></div></div></structMap></mets>"""
TEI = """<TEI xmlns="http://www.tei-c.org/ns/1.0"><teiHeader><fileDesc>
<sourceDesc><bibl>{date}</bibl></sourceDesc></fileDesc></teiHeader>
<text><body><p>{text}</p></body></text></TEI>"""


@pytest.mark.parametrize(
    ("dates", "expected_years"),
    [
        ({'point="start"': "1785", 'point="end"': "1830"}, "1785/1830"),
        ({'point="end"': "1830", 'point="start" keyDate="yes"': "1785"}, "1785/1830"),
        ({'encoding="edtf" qualifier="inferred"': "[1785..1830]"}, "1785/1830"),
        ({'qualifier="approximate"': "1824"}, "1824~"),
        ({'qualifier="questionable"': "1824"}, "1824~"),
    ],
)
def test_mods_date_is_audited_as_a_period(write_file, run_audit, gazette, dates, expected_years):
    elements = (
        f"<dateIssued {attributes}>{year}</dateIssued>" for attributes, year in dates.items()
    )
    write_file("issue/mets.xml", METS.format(dates="".join(elements)))
    write_file("issue/1.txt", gazette)
    [row], _ = run_audit("issue")
    assert (row["catalogue_years"], row["verdict"]) == (expected_years, "plausible")


@pytest.mark.parametrize(
    ("date", "expected_years"),
    [
        ('<date notBefore="1785" notAfter="1830"/>', "1785/1830"),
        ('<date from="1785-03-01" to="1830-07"/>', "1785/1830"),
        ('<date notAfter="1830"/>', "../1830"),
        ('<date notBefore="1785"/>', "1785/.."),
        ('<date when="1824" cert="low"/>', "1824~"),
    ],
)
def test_tei_date_is_audited_as_a_period(write_file, run_audit, gazette, date, expected_years):
    [row], _ = run_audit(write_file("issue.xml", TEI.format(date=date, text=gazette)))
    assert (row["catalogue_years"], row["verdict"]) == (expected_years, "plausible")
