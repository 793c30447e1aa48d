import json
from pathlib import Path

import pytest


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes text, bytes or a list of JSON rows, and returns the name.

    The file is in `tmp_path`, which becomes the working directory.
    """
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def run_audit(run_command):
    """Return a function that audits into audit.jsonl, and returns its rows and standard error."""

    def run(*arguments, exit_code=0, **options):
        result = run_command("audit --threads 1 -o audit.jsonl --overwrite", *arguments, **options)
        assert result.returncode == exit_code, result.stderr
        lines = Path("audit.jsonl").read_text("utf-8").splitlines()
        return list(map(json.loads, lines)), result.stderr

    return run
