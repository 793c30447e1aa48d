"""The manual must list the whole interface, and its tutorial must run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from diachro_fast.errors import ReadStatus

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = "date extract explain audit train evaluate info resources,lexicon resources,people"


def read_page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@pytest.mark.parametrize("command", COMMANDS.split())
def test_every_option_is_documented(run_command, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "200")
    help_text = run_command(f"{command.replace(',', ' ')} --help").stdout
    options = set(re.findall(r"--[a-z][a-z-]+", help_text))
    assert "--help" in options
    assert options <= set(re.findall(r"--[a-z][a-z-]+", read_page("reference/cli.md")))


def test_every_column_and_read_status_is_documented(run_command):
    header = run_command("audit", ROOT / "examples").stdout.splitlines()[0]
    documented_names = set(re.findall(r"`(\w+)`", read_page("reference/columns.md")))
    assert {*header.split(","), *map(str, ReadStatus)} <= documented_names


def test_tutorial_commands_run(run_command, tmp_path):
    tutorial = read_page("guide/tutorial.md")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    catalogue = re.search(r"```text\n(file,date\n.*?)```", tutorial, re.DOTALL)[1]
    (tmp_path / "catalogue.csv").write_text(catalogue, "utf-8")
    for arguments in re.findall(r"^diachro-fast (.*)", tutorial, re.MULTILINE):
        assert run_command("", *shlex.split(arguments)).returncode == 0
    first_row = (tmp_path / "audit.csv").read_text("utf-8").splitlines()[1]
    assert "evening-paper" in first_row and "implausible" in first_row
