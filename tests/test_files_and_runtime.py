"""Atomic writes, the CPU count and the start method."""

import os
import stat

import pytest
from synthetic_files import write_files

from diachro_fast.errors import DiachroError
from diachro_fast.files import replace_atomically, replace_directory_atomically, write_atomically
from diachro_fast.runtime import START_METHOD_VARIABLE, count_available_cpus, select_start_method


def test_interrupted_write_keeps_old_content_and_leaves_no_temporary_file(tmp_path):
    write_files(tmp_path, {"file": "old", "directory/file": "old"})
    original_paths = set(tmp_path.rglob("*"))
    with pytest.raises(SystemExit), replace_atomically(tmp_path / "file") as temporary_path:
        temporary_path.write_text("new")
        raise SystemExit
    with pytest.raises(SystemExit), replace_directory_atomically(tmp_path / "directory") as staging:
        (staging / "file").write_text("new")
        raise SystemExit
    assert set(tmp_path.rglob("*")) == original_paths
    assert [path.read_text() for path in tmp_path.rglob("file")] == ["old", "old"]


def test_atomic_write_follows_link_and_keeps_permissions(tmp_path):
    path, link = write_files(tmp_path, {"file": "old"}) / "file", tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "9000000 100000\n"}, 64),
        ({"self": "0::/a/b\n", "a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (
            {
                "self": "2:cpu,cpuacct:/job\n",
                "cpu/job/cpu.cfs_quota_us": "50000\n",
                "cpu/job/cpu.cfs_period_us": "100000\n",
            },
            1,
        ),
    ],
)
def test_cpu_count_respects_cgroup_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    write_files(tmp_path, files)
    assert count_available_cpus(tmp_path, tmp_path / "self") == expected


def test_start_method_is_read_from_environment(monkeypatch):
    monkeypatch.setenv(START_METHOD_VARIABLE, "spawn")
    assert select_start_method() == "spawn"
    monkeypatch.setenv(START_METHOD_VARIABLE, "clone")
    with pytest.raises(DiachroError, match="got 'clone'"):
        select_start_method()
