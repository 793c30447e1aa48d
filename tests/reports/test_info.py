import importlib.metadata
import io
import json
import sys
from pathlib import Path

from diachro_fast.reports.model_info import format_credits_markdown


def test_version_option_prints_the_project_version(run_command):
    version = importlib.metadata.version("diachro-fast")
    assert run_command("--version").stdout == f"diachro-fast {version}\n"


def test_every_source_of_the_embedded_model_is_credited(run_command):
    info = json.loads(run_command("info --json").stdout)
    assert (info["method"], info["span"], info["format_version"]) == ("fused", [1550, 2025], 2)
    assert info["lexicon_entry_count"] >= 88_000 and info["person_count"] >= 96_000
    assert "non-commercial" in info["terms"] and "unknown" not in info["terms"]
    credits = format_credits_markdown()
    for source in info["sources"]:
        [line] = [line for line in credits.splitlines() if f"`{source['name']}`" in line]
        assert source["makers"] in line and source["terms"] in line
    assert all(f"| `{resource['name']}`: " in credits for resource in info["resources"])
    stdout = run_command("info").stdout
    assert all(text in stdout for text in ("fused", "1550-2025", "camille", "format version"))


def test_credits_print_on_an_ascii_terminal(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := io.BytesIO(), "ascii"))
    assert run_command("info").returncode == 0
    assert b"Gen?ve" in buffer.getvalue()


def test_terms_of_a_trained_model_follow_its_sources_and_resources(run_command, gazette):
    rows = [
        {"text": gazette[index * 99 :], "year": 1850 + index, "source": source}
        for index, source in enumerate(["[bold]ours\x1b[2J", "eltec", None])
    ]
    Path("c.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    train_command = "train c.jsonl --output model --method cosine"
    assert run_command(f"{train_command} --terms words").returncode == 0
    info = json.loads(run_command("info --model model --json").stdout)
    assert (info["cosine_terms"], info["span"]) == ("words", [1850, 1852])
    assert [source["terms"] for source in info["sources"]] == [None, "CC BY 4.0", None]
    assert all(text in info["terms"] for text in ("non-commercial", "unknown", "carries their"))
    assert "[bold]ours\\x1b[2J" in run_command("info --model model").stdout

    Path("resources").mkdir()
    Path("resources/people.tsv").write_text("name\tbirth\nJules Verne\t1828\n", "utf-8")
    assert run_command(f"{train_command} --resources resources").returncode == 0
    terms = json.loads(run_command("info --model model --json").stdout)["terms"]
    assert "unknown" in terms and "non-commercial" not in terms and "embedded" not in terms


def test_directory_without_a_model_is_rejected(run_command):
    result = run_command("info --model .")
    assert result.returncode == 2 and "no model" in result.stderr
