"""The model format: memory-mapped `.npy` arrays and a JSON manifest. Loading runs no code.

Importing this module does not import Numba: a stored class is imported when a manifest names it.
"""

import dataclasses
import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diachro_fast.errors import ModelError
from diachro_fast.files import replace_directory_atomically

if TYPE_CHECKING:
    from diachro_fast.model.base import Model

FORMAT = "diachro-fast model"
FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"
EMBEDDED_MODEL_DIRECTORY = Path(__file__).parent / "embedded"


class StoredClass(NamedTuple):
    """The code's names for a class of the stored format.

    Attributes:
        path: The class's dotted path below `diachro_fast`. Its module is imported on demand.
        attributes: The attribute name of each stored field, where the two differ.
    """

    path: str
    attributes: Mapping[str, str] = {}


# The classes of format version 1. The keys and the stored field names are the format: to rename a
# class or an attribute, change only its `StoredClass`. A field that a later version added is
# keyword-only, and its default gives the behavior of version 1.
SCHEMA = {
    "Model": StoredClass(
        "model.base.Model",
        {
            "answers_top_score": "predicts_argmax",
            "screen": "quality_filter",
            "part_scorer": "segment_scorer",
            "card": "metadata",
        },
    ),
    "Calibration": StoredClass(
        "model.calibration.Calibration",
        {
            "sharpness": "inverse_temperature",
            "mixture": "mixture_logits",
            "screen": "quality_filter",
        },
    ),
    "Fusion": StoredClass("model.fused.LinearEnsemble", {"styles": "ngram_scorers"}),
    "Curves": StoredClass("model.events.LagCurves"),
    "Phrases": StoredClass(
        "model.phrases.PhraseMatcher",
        {"openings": "prefix_keys", "numbers": "phrase_ids", "lengths": "token_counts"},
    ),
    "People": StoredClass("model.resources.Gazetteer"),
    "Offices": StoredClass("model.resources.OfficeTerms"),
    "Lifetimes": StoredClass("model.fused.PersonScorer", {"people": "gazetteer"}),
    "PrintedDates": StoredClass("model.fused.DateScorer"),
    "Screen": StoredClass(
        "model.quality.QualityFilter",
        {
            "units": "scales",
            "limits": "reject_thresholds",
            "warnings": "warn_thresholds",
            "fewest_words": "min_word_count",
        },
    ),
    "RisingWords": StoredClass("model.resources.WordFrequencySeries"),
    "RowTable": StoredClass("model.tables.EmbeddingTable", {"entries": "slots"}),
    "Profiles": StoredClass(
        "model.fused.EmbeddingScorer", {"feature": "feature_type", "longest": "max_word_count"}
    ),
    "Lexicon": StoredClass("model.resources.Lexicon"),
    "Product": StoredClass("model.paper.ProductCombiner"),
    "Regression": StoredClass("model.paper.RegressionCombiner"),
    "Weighting": StoredClass("model.paper.WeightedCombiner"),
    "Markers": StoredClass("model.paper.Markers"),
    "Births": StoredClass("model.paper.BirthScorer"),
    "Usage": StoredClass("model.paper.UsageScorer", {"of_archaisms": "uses_archaisms"}),
    "Reforms": StoredClass("model.paper.ReformScorer"),
    "Index": StoredClass("model.terms.TermIndex"),
    "TermRows": StoredClass(
        "model.terms.TermMatrix", {"starts": "indptr", "columns": "indices", "values": "data"}
    ),
    "Features": StoredClass("model.paper.SvmVectorizer"),
    "YearSvms": StoredClass(
        "model.paper.SvmScorer",
        {"features": "vectorizer", "rows": "matrix", "sharpness": "inverse_temperature"},
    ),
    "Cosine": StoredClass("model.terms.CosineScorer", {"rows": "matrix"}),
}
VERSION_2_SCHEMA: dict[str, StoredClass] = {
    "PhraseScorer": StoredClass("model.resources.PhraseScorer"),
    "DateModel": StoredClass("model.dates.DateModel"),
    "EraExpert": StoredClass("model.experts.EraExpert"),
}
"""The classes that format version 2 added."""
# The only classes that a manifest can name.
_STORED_CLASSES = SCHEMA | VERSION_2_SCHEMA
_STORED_NAMES = {f"diachro_fast.{entry.path}": name for name, entry in _STORED_CLASSES.items()}


def load_model(path: str | PathLike[str] | None = None) -> tuple[Model, str]:
    """Load a model, and verify its fingerprint and the checksum of each array.

    Args:
        path: The model's directory, or None for the embedded model.

    Returns:
        The model, and its fingerprint: a hash of all its contents.

    Raises:
        ModelError: If the model is missing, damaged, or of a newer format version.
    """
    directory = _get_directory(path)
    manifest, fingerprint = _read_verified_manifest(directory)
    try:
        model = _Decoder(directory, manifest["checksums"]).decode(manifest["model"], "model")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise _make_damage_error(directory, error) from error
    return model, fingerprint


def read_fingerprint(path: str | PathLike[str] | None = None) -> str:
    """Return the fingerprint that `load_model(path)` would, reading only the manifest.

    Raises:
        ModelError: If the manifest is missing, damaged, or of a newer format version.
    """
    return _read_verified_manifest(_get_directory(path))[1]


def save_model(model: Model, directory: Path, save_array: Callable[..., None] = np.save) -> None:
    """Write a model atomically: `directory` is either unchanged or complete.

    Args:
        model: The model to write.
        directory: A new or empty directory, or one that holds only an earlier model.
        save_array: The function that writes one array, with the signature of `numpy.save`.

    Raises:
        ModelError: If `directory` holds other files, or cannot be written.
        TypeError: If `model` holds a dataclass that is not in `SCHEMA`.
    """
    check_model_destination(directory)
    directory = directory.resolve()
    try:
        with replace_directory_atomically(directory) as staging_directory:
            _Encoder(staging_directory, save_array).write(model)
    except OSError as error:
        raise ModelError(f"cannot write the model to {directory}: {error}") from error


def check_model_destination(directory: Path) -> None:
    """Raise `ModelError` if saving to `directory` would delete anything but an earlier model."""
    try:
        if not directory.exists() or not any(directory.iterdir()):
            return
        model_files = {MANIFEST_NAME, *_read_manifest(directory)["checksums"]}
        other_files = sorted({path.name for path in directory.iterdir()} - model_files)
    except OSError, KeyError, ModelError:
        raise ModelError(f"{directory} exists and is not a model: choose a new folder") from None
    if other_files:
        raise ModelError(f"{directory} holds {other_files[0]} beside a model: choose a new folder")


def _get_directory(path: str | PathLike[str] | None) -> Path:
    return EMBEDDED_MODEL_DIRECTORY if path is None else Path(path)


def _read_manifest(directory: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
    except OSError as error:
        raise ModelError(
            f"no model in {directory}: cannot read its {MANIFEST_NAME} ({error.strerror})"
        ) from error
    except (ValueError, RecursionError) as error:
        raise _make_damage_error(directory, f"{MANIFEST_NAME} is not JSON") from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise _make_damage_error(directory, f"{MANIFEST_NAME} does not describe a {FORMAT}")
    return manifest


def _read_verified_manifest(directory: Path) -> tuple[dict[str, Any], str]:
    """Return the manifest and its fingerprint, after checking its version and integrity."""
    manifest = _read_manifest(directory)
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(
            f"the model in {directory} has format version {version}, newer than the "
            f"{FORMAT_VERSION} that this release reads: upgrade diachro-fast"
        )
    fingerprint = manifest.pop("fingerprint", None)
    if fingerprint != _compute_fingerprint(manifest):
        raise _make_damage_error(directory, f"{MANIFEST_NAME} was altered")
    return manifest, fingerprint


def _make_damage_error(directory: Path, reason: object) -> ModelError:
    return ModelError(f"the model in {directory} is damaged ({reason}): copy or train it again")


def _compute_fingerprint(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]


def _compute_checksum(path: Path) -> int:
    return zlib.crc32(np.memmap(path, mode="r").data)


def _is_unset(field: dataclasses.Field[Any], value: object) -> bool:
    """Return whether `field` is keyword-only, and `value` is its default or an empty dict."""
    return bool(field.kw_only) and (value is field.default or (type(value) is dict and not value))


class _Encoder:
    """Writes a model. An object that occurs twice is stored once, and then by its key path."""

    def __init__(self, directory: Path, save_array: Callable[..., None]) -> None:
        self._directory = directory
        self._save_array = save_array
        self._checksums: dict[str, int] = {}
        self._key_path_by_id: dict[int, str] = {}

    def write(self, model: Model) -> None:
        manifest: dict[str, Any] = {"format": FORMAT, "format_version": model.format_version}
        manifest |= {"model": self.encode(model, "model"), "checksums": self._checksums}
        manifest["fingerprint"] = _compute_fingerprint(manifest)
        (self._directory / MANIFEST_NAME).write_bytes(
            json.dumps(manifest, indent=1).encode() + b"\n"
        )

    def encode(self, value: Any, key_path: str) -> Any:
        if id(value) in self._key_path_by_id:
            return {"$same": self._key_path_by_id[id(value)]}
        if isinstance(value, np.ndarray):
            self._key_path_by_id[id(value)] = key_path
            path = self._directory / f"{key_path.removeprefix('model.')}.npy"
            self._save_array(path, np.ascontiguousarray(value), allow_pickle=False)
            self._checksums[path.name] = _compute_checksum(path)
            return {"$array": path.name}
        if dataclasses.is_dataclass(value):
            self._key_path_by_id[id(value)] = key_path
            class_path = f"{type(value).__module__}.{type(value).__name__}"
            if (name := _STORED_NAMES.get(class_path)) is None:
                raise TypeError(f"{key_path} is a {class_path}, which is not in SCHEMA")
            attributes = _STORED_CLASSES[name].attributes
            stored_fields = {attribute: key for key, attribute in attributes.items()}
            fields = {
                stored_fields.get(field.name, field.name): getattr(value, field.name)
                for field in dataclasses.fields(value)
                if not _is_unset(field, getattr(value, field.name))
            }
            return {"$part": name, **self.encode(fields, key_path)}
        if isinstance(value, dict):
            return {key: self.encode(item, f"{key_path}.{key}") for key, item in value.items()}
        return value


class _Decoder:
    """Reads what `_Encoder` wrote."""

    def __init__(self, directory: Path, checksums: dict[str, int]) -> None:
        self._directory = directory
        self._checksums = checksums
        self._value_by_key_path: dict[str, Any] = {}

    def decode(self, stored: Any, key_path: str) -> Any:
        if not isinstance(stored, dict):
            return stored
        if "$same" in stored:
            return self._value_by_key_path[stored["$same"]]
        if "$array" in stored:
            path = self._directory / Path(stored["$array"]).name
            if not path.stat().st_size or _compute_checksum(path) != self._checksums[path.name]:
                raise ValueError(f"{path.name} was altered")
            # Copy-on-write, though nothing writes: Numba would recompile for read-only arrays.
            value: Any = np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))
        else:
            value = {key: self.decode(item, f"{key_path}.{key}") for key, item in stored.items()}
            if name := value.pop("$part", None):
                class_path, attributes = _STORED_CLASSES[name]
                module_name, _, class_name = f"diachro_fast.{class_path}".rpartition(".")
                arguments = {attributes.get(key, key): item for key, item in value.items()}
                value = getattr(import_module(module_name), class_name)(**arguments)
        self._value_by_key_path[key_path] = value
        return value
