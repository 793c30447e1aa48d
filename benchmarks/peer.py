"""The peers: fastText and scikit-learn as daters, and pugixml and lxml as ALTO readers.

Libraries are imported on use, so that no peer's process is charged for another's import.
"""

import pickle
import re
from itertools import batched
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from diachro_fast.estimate import deft_score

YEARS_PER_CLASS = 5
LABEL_PREFIX = "__label__"
BATCH_SIZE = 1000


def tokenize_text(text: str) -> str:
    """Return the lowercase words of `text`, separated by spaces."""
    return " ".join(re.findall(r"\w+", text.lower()))


def format_training_line(text: str, year: int) -> str:
    """Return a line in fastText's training format, labeled with the first year of its class."""
    return f"{LABEL_PREFIX}{year // YEARS_PER_CLASS * YEARS_PER_CLASS} {tokenize_text(text)}\n"


class FastText:
    """A supervised fastText classifier, loaded from `model_path`."""

    name = "fastText"
    settings: ClassVar = {"dim": 32, "wordNgrams": 2, "lr": 1.0, "epoch": 25, "minCount": 2}

    def __init__(self, model_path: Path) -> None:
        import fasttext

        self.model = fasttext.load_model(str(model_path))

    @classmethod
    def train(cls, training_path: Path, model_path: Path) -> None:
        """Train on the lines of `training_path`, on one thread, and save to `model_path`."""
        import fasttext

        model = fasttext.train_supervised(str(training_path), thread=1, verbose=0, **cls.settings)
        model.save_model(str(model_path))

    def predict(self, lines: list[str]) -> list[str]:
        """Return the top label of each of `lines`, which must already be tokenized."""
        batches = map(list, batched(lines, BATCH_SIZE, strict=False))
        return [label for batch in batches for (label,) in self.model.predict(batch)[0]]

    def date(self, texts: list[str], span: tuple[int, int]) -> NDArray[np.int64]:
        """Return, for each of `texts`, the year in `span` of highest expected DEFT score."""
        years, best_years = np.arange(span[0], span[1] + 1), []
        predictions = self.model.predict(list(map(tokenize_text, texts)), k=-1)
        for labels, probabilities in zip(*predictions, strict=True):
            class_starts = np.array([int(label.removeprefix(LABEL_PREFIX)) for label in labels])
            class_years = class_starts[:, None] + np.arange(YEARS_PER_CLASS)
            weights = np.isin(class_years, years) * np.asarray(probabilities)[:, None]
            expected_scores = weights.ravel() @ deft_score(class_years.reshape(-1, 1) - years)
            best_years.append(years[expected_scores.argmax()])
        return np.array(best_years)


class LinearSvc:
    """scikit-learn's `LinearSVC` on tf-idf unigrams and bigrams, loaded from `model_path`."""

    name = "scikit-learn"
    settings: ClassVar = {"ngram_range": (1, 2), "min_df": 3, "sublinear_tf": True}

    def __init__(self, model_path: Path) -> None:
        with model_path.open("rb") as file:
            self.vectorizer, self.svm = pickle.load(file)

    @classmethod
    def train(cls, training_path: Path, model_path: Path) -> None:
        """Train on the lines of `training_path`, and save to `model_path`."""
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.svm import LinearSVC

        lines = [line.partition(" ") for line in training_path.read_text("utf-8").splitlines()]
        class_starts = [int(label.removeprefix(LABEL_PREFIX)) for label, _, _ in lines]
        vectorizer = TfidfVectorizer(token_pattern=r"\w+", dtype=np.float32, **cls.settings)
        svm = LinearSVC(random_state=0)
        svm.fit(vectorizer.fit_transform(text for _, _, text in lines), class_starts)
        # With any other dtype or memory order, every prediction would first copy the weights.
        svm.coef_ = np.asfortranarray(svm.coef_, np.float32)
        with model_path.open("wb") as file:
            pickle.dump((vectorizer, svm), file)

    def date(self, texts: list[str], span: tuple[int, int]) -> NDArray[np.int64]:
        """Return, for each of `texts`, the middle year of the best class that overlaps `span`."""
        margins = self.svm.decision_function(self.vectorizer.transform(texts))
        if margins.ndim == 1:  # a binary classifier
            margins = np.stack([-margins, margins], axis=1)
        starts = self.svm.classes_
        margins[:, (starts + YEARS_PER_CLASS <= span[0]) | (starts > span[1])] = -np.inf
        return np.clip(starts[margins.argmax(axis=1)] + YEARS_PER_CLASS // 2, *span)


Peer = FastText | LinearSvc
PEERS: dict[str, type[Peer]] = {peer.name: peer for peer in (FastText, LinearSvc)}


def read_alto_with_pugixml(path: Path) -> str:
    """Return the words of the ALTO file at `path`."""
    from pugixml import pugi

    document = pugi.XMLDocument()
    document.load_file(str(path), pugi.PARSE_MINIMAL | pugi.PARSE_ESCAPES)
    # Slicing builds a list in one call, which is faster than iterating over the node set.
    nodes: Any = document.select_nodes("/descendant::String/@CONTENT")[:]
    return " ".join([node.attribute().value() for node in nodes])


def read_alto_with_lxml(path: Path) -> str:
    """Return the words of the ALTO file at `path`."""
    from lxml import etree

    return " ".join([element.get("CONTENT") for element in etree.parse(path).iter("{*}String")])
