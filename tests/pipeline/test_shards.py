"""Shards partition a run exactly, evenly, and the same way on every machine."""

import io
import random
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
import synthetic_files as synthetic
from synthetic_files import TEXT, write_files

from diachro_fast.pipeline.plan import Plan, Shard
from diachro_fast.pipeline.records import DEFAULT_CONFIG, PipelineConfig
from diachro_fast.readers.document import Document, ReadOptions, Unit
from diachro_fast.readers.limits import Limits

DEFAULT_OPTIONS = ReadOptions()


def read_shard(paths, shard=None, options=DEFAULT_OPTIONS, config=DEFAULT_CONFIG):
    """Return the name, text and status of each document of `shard`, and its number of skips."""
    skips, rows = [], []
    plan = Plan(list(map(str, paths)), options, config, shard=shard, on_skip=skips.append)
    for task in plan.generate_tasks(config.task_bytes):
        for record in (record for item in task.items for record in item.read(options)):
            if isinstance(record, Document):
                rows.append((record.name, record.text, record.error_status))
            else:
                skips.append(record)
    return rows, len(skips)


def read_all_shards(paths, total, *arguments):
    return [read_shard(paths, Shard(number, total), *arguments) for number in range(1, total + 1)]


def make_containers(document_count):
    texts = [f"page {index}\fsuite {index}" for index in range(document_count)]
    members = {}
    for index, text in enumerate(texts):
        members |= {f"{index}.txt": text, f"{index}.jpg": synthetic.JPEG}
    table = synthetic.build_parquet({"text": texts})
    return {
        "t.parquet": table,
        "t.jsonl": synthetic.build_jsonl(*({"text": text} for text in texts)),
        "t.csv": synthetic.build_delimited([["text", "id"], *([text, "same"] for text in texts)]),
        "a.zip": synthetic.build_zip(members),
        "a.tar": synthetic.build_tar(members),
        "a.tar.gz": synthetic.build_tar(members, "gz"),
        "nested.zip": synthetic.build_zip({"t.parquet": table}),
    }


@pytest.mark.parametrize("seed", range(9))
def test_shards_partition_the_run(seed, dump):
    rng = random.Random(seed)
    config = PipelineConfig(
        shared_by_all_bytes=rng.choice([1, 1 << 28]),
        partitions_per_shard=rng.choice([1, 4]),
        row_partitioned_bytes=rng.choice([0, 5000, 1 << 28]),
        max_unshared_bytes=rng.choice([1000, 1 << 28]),
        max_unsplit_bytes=rng.choice([100, 1 << 28]),
    )
    limits = Limits(line_block_bytes=500, member_batch_bytes=5000)
    options = ReadOptions(list(Unit)[seed % 3], limits=limits)
    files = make_containers(rng.randint(1, 40))
    truncated = {f"cut-{name}": data[: rng.randrange(len(data))] for name, data in files.items()}
    write_files(dump, files | truncated | {".hidden": "x", "empty.csv": "", "prose.zip": TEXT})
    paths = [dump, dump / "absent", dump / "a.zip", dump / "05"]
    expected_rows, expected_skip_count = read_shard(paths, None, options, config)
    shards = read_all_shards(paths, rng.randint(2, 7), options, config)
    assert Counter(row for rows, _ in shards for row in rows) == Counter(expected_rows)
    assert sum(skip_count for _, skip_count in shards) == expected_skip_count


@pytest.mark.parametrize("name", make_containers(1))
def test_single_container_is_balanced(tmp_path, name):
    write_files(tmp_path, {name: make_containers(400)[name]})
    assert all(70 <= len(rows) <= 130 for rows, _ in read_all_shards([tmp_path], 4))


def test_shard_opens_only_its_files_at_any_mount_point(tmp_path):
    original = write_files(
        tmp_path / "first", {f"{index}/p.txt": str(index) for index in range(90)}
    )
    copy = shutil.copytree(original, tmp_path / "elsewhere" / "copy")
    write_files(
        copy, {f"{index}/added.txt": "new" for index in range(0, 90, 7)} | make_containers(3)
    )
    opened_paths = []
    rows, _ = read_shard([original], Shard(2, 3), ReadOptions(on_open=opened_paths.append))
    assert opened_paths == [name for name, _, _ in rows] and 15 < len(rows) < 45
    copy_rows, _ = read_shard([f"{copy}/"], Shard(2, 3))
    copy_texts = [text for name, text, _ in copy_rows if name.endswith("p.txt")]
    assert copy_texts == [text for _, text, _ in rows]
    assert 15 < len(read_shard(sorted(original.glob("*/p.txt")), Shard(2, 3))[0]) < 45


def test_shard_reads_a_fraction_of_many_containers(tmp_path):
    write_files(
        tmp_path, {f"{index}.jsonl": synthetic.build_jsonl({"text": "mot"}) for index in range(400)}
    )
    config = PipelineConfig(shared_by_all_bytes=1)
    plan = Plan([str(tmp_path)], DEFAULT_OPTIONS, config, shard=Shard(1, 4))
    assert 70 <= sum(plan.count_files()) <= 130


def test_shard_resumes_only_its_output(run_small, dump):
    lines = []
    for number in (1, 2):
        command_line = f"date dump --shard {number}/2 --output {number}.jsonl --resume"
        run_small(f"{command_line} --threads 1")
        output = Path(f"{number}.jsonl")
        complete = output.read_text()
        output.write_text(complete[: len(complete) * 2 // 3])
        run_small(f"{command_line} --threads 3")
        assert output.read_text() == complete
        lines += complete.splitlines()
    assert sorted(lines) == sorted(run_small("date dump --format jsonl").stdout.splitlines())
    for option in ("--shard 2/2", "--shard 1/3", ""):
        assert "different --shard" in run_small(f"date dump -o 1.jsonl --resume {option}").stderr


def test_empty_shard_exits_0_and_empty_input_exits_1(run_small, tmp_path):
    write_files(tmp_path, {"d/a.txt": TEXT, "t.jsonl": synthetic.build_jsonl({"text": TEXT})})
    (tmp_path / "mount").mkdir()
    for shard in ("1/2", "2/2"):
        assert run_small(f"date d t.jsonl --shard {shard}").returncode == 0
        assert run_small(f"date d mount --shard {shard}").returncode == 1


def test_pipe_is_sharded(monkeypatch):
    row_counts = []
    for number in (1, 2):
        data = make_containers(60)["a.tar.gz"]
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        row_counts.append(len(read_shard(["-"], Shard(number, 2))[0]))
    assert sum(row_counts) == 60 and min(row_counts) > 15


def test_invalid_shard_is_rejected(run_small, dump):
    causes = dict.fromkeys(("0/4", "5/4"), "count from 1")
    causes |= dict.fromkeys(("3", "1/0", "/4", "-1/4", "a/b", "1/2/3"), "takes I/N")
    causes["1/2 --output dump/05/1.csv"] = "other shards would read it"
    causes["1/2 --skipped dump/05/1.csv"] = "other shards would read it"
    for shard, cause in causes.items():
        result = run_small(f"date dump --shard={shard}")
        assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True), shard
