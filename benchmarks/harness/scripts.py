"""Workloads that need a separate process: python -m harness.scripts NAME ARGUMENT..."""

import csv
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path

from peer import PEERS, FastText, read_alto_with_lxml, read_alto_with_pugixml, tokenize_text

READERS: dict[str, Callable[[Path], str]] = {
    "text": partial(Path.read_text, encoding="utf-8"),
    "pugixml": read_alto_with_pugixml,
    "lxml": read_alto_with_lxml,
}
FILES_PER_BATCH = 100


def date_files(reader_name: str, model_path: str, listing_path: str, output_path: str) -> None:
    """Read and tokenize the listed files, call fastText and write CSV. No directory is walked.

    Prints, as JSON, the number of files that had text and the loop's wall time.
    """
    read_file, peer = READERS[reader_name], FastText(Path(model_path))
    paths = map(Path, Path(listing_path).read_text().splitlines())
    start_time, dated_count = time.perf_counter(), 0
    with Path(output_path).open("w", newline="") as output:
        for batch in batched(paths, FILES_PER_BATCH, strict=False):
            lines = [tokenize_text(read_file(path)) for path in batch]
            csv.writer(output).writerows(zip(batch, peer.predict(lines), strict=True))
            dated_count += sum(map(bool, lines))
    print(json.dumps({"dated_count": dated_count, "seconds": time.perf_counter() - start_time}))


def date_texts(system: str, model_path: str, texts_path: str) -> None:
    """Load `system`'s model, date the JSON list in `texts_path`, and print the result count."""
    texts = json.loads(Path(texts_path).read_text())
    if system == FastText.name:
        print(len(FastText(Path(model_path)).predict(list(map(tokenize_text, texts)))))
    elif system in PEERS:
        print(len(PEERS[system](Path(model_path)).date(texts, (1000, 3000))))
    else:
        from diachro_fast import Dater

        print(len(Dater.load(model_path or None).date_many(texts)))


def train_peer(name: str, training_path: str, model_path: str) -> None:
    """Train the peer `name` on `training_path`, and save it to `model_path`."""
    PEERS[name].train(Path(training_path), Path(model_path))


if __name__ == "__main__":
    scripts = {script.__name__: script for script in (date_files, date_texts, train_peer)}
    scripts[sys.argv[1]](*sys.argv[2:])
