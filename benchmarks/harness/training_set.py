"""A training set, and the cache of the peers that were trained on it."""

import hashlib
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from common import MODEL_SPAN, WORK_DIRECTORY, split_into_portions
from peer import Peer, format_training_line

from diachro_fast.readers.corpus import DatedText, read_corpus
from harness.timing import BENCHMARKS_DIRECTORY, SCRIPT_COMMAND


@dataclass(frozen=True)
class TrainingSet:
    """The texts in `table_paths` whose years are within the inclusive `span`."""

    table_paths: list[Path]
    span: tuple[int, int]
    resource_directory: Path | None = None
    cache_directory: Path = WORK_DIRECTORY

    @classmethod
    def from_shared_directory(cls, directory: Path) -> Self:
        """Return the embedded model's training set, which is in `directory`."""
        directory = directory.resolve()
        return cls(sorted(directory.glob("corpus/*.parquet")), MODEL_SPAN, directory / "resources")

    def load_records(self) -> list[DatedText]:
        """Return the records within the span."""
        first, last = self.span
        return [record for record in read_corpus(self.table_paths) if first <= record.year <= last]

    def get_cli_arguments(self) -> list[object]:
        """Return the arguments that make `diachro-fast train` use this training set."""
        resources = ["--resources", self.resource_directory] if self.resource_directory else []
        return [*self.table_paths, "--years", "{}:{}".format(*self.span), *resources]

    def write_peer_input(self, path: Path) -> None:
        """Write the peers' training file to `path`: tokenized portions, shuffled."""
        lines = [
            format_training_line(portion, record.year)
            for record in self.load_records()
            for portion in split_into_portions(record.text) or [record.text]
        ]
        random.Random(0).shuffle(lines)
        path.write_text("".join(lines), encoding="utf-8")

    def ensure_peer_model(self, peer: type[Peer]) -> Path:
        """Return the path of `peer`'s model, after training it if it is not in the cache."""
        digest = hashlib.sha256(repr((self.span, peer.settings)).encode())
        for table_path in self.table_paths:
            digest.update(table_path.read_bytes())
        path = self.cache_directory / f"{peer.name.lower()}-{digest.hexdigest()[:12]}.bin"
        if not path.exists():
            print(f"Training {peer.name}, once for this corpus", file=sys.stderr)
            self.cache_directory.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.cache_directory) as directory:
                input_path, model_path = Path(directory, "train.txt"), Path(directory, "model")
                self.write_peer_input(input_path)
                command = [*SCRIPT_COMMAND, "train_peer", peer.name, input_path, model_path]
                subprocess.run(command, cwd=BENCHMARKS_DIRECTORY, check=True)
                model_path.rename(path)
        return path
