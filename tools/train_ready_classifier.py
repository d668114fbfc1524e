"""Trains a ready classifier, and prints its scores on each source while that source is left out.

Example: python tools/train_ready_classifier.py --data=DIR --config=multilingual --per_class=400

DIR holds pan24/{en,es}_train.jsonl, flicc/fallacy_{train,val,test}.csv, argkp/arguments_train.csv,
goemotions/test.tsv, model_written/conspiracy_pairs.csv, banking77/test.csv and ubuntu_irc/messages.jsonl.gz.
docs/belief.md says where they come from.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from sibe_jax import Encoder, load_config
from sibe_jax.core.classifier import ready
from sibe_jax.core.classifier.everyday import EVERYDAY_FILE, read_messages
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.classifier.sentence_encoder import SentenceEncoder
from sibe_jax.core.vectors import unit_rows
from sibe_jax.corpus import clean

_FILES = {"default": ready.ENGLISH_FILE, "multilingual": ready.MULTILINGUAL_FILE}
_DATA = flags.DEFINE_string("data", None, "The folder of data sets.", required=True)
_CONFIG = flags.DEFINE_enum("config", "default", list(_FILES), "The recipe whose sentence vectors it reads.")
_PER_CLASS = flags.DEFINE_integer("per_class", 3000, "The most texts of each class from each public source.")

_WRITTEN = Path(__file__).with_name("ready_data")
_CREDIT = (
    "CC BY-SA 4.0. Trained on PAN 2024 (Korenčić et al.; CC BY-SA 4.0), FLICC (Zanartu et al.; MIT), ArgKP"
    " (Bar-Haim et al.; CDLA-Sharing-1.0), GoEmotions (Demszky et al.; CC BY 4.0) and model-written texts."
)
# A word that fewer texts hold gets no weight.
_FEWEST_TEXTS = 5
# With a source, every other text and cue on its subject is left out too.
_NOTHING = "(?!)"
_SUBJECTS = {
    "PAN": r"(?i)covid|corona|virus|demic\b|vaccin|vax|\bjab|mrna|booster|lockdown|\bmask|pfizer|fauci"
    r"|wuhan|pharma|graphene|bioweapon|biolab",
    "FLICC": r"(?i)climate|warming|carbon|co2|emission|net zero|greenhouse|fossil|ipcc",
    "ArgKP": _NOTHING,
    "GoEmotions": _NOTHING,
    "written pairs": _NOTHING,
    "IRC": _NOTHING,
    "Banking77": _NOTHING,
}


@dataclasses.dataclass(frozen=True)
class Source:
    texts: list[str]
    labels: Int[np.ndarray, " texts"]
    vectors: Float[np.ndarray, "texts width"]
    # How many of the whole source's texts each one stands for.
    stands_for: Float[np.ndarray, " texts"]
    # Of all its texts together. A large source on one subject gets little, or it would teach that subject.
    # One with no weight is only tested on.
    weight: float

    def without(self, pattern: str) -> "Source":
        kept = [row for row, text in enumerate(self.texts) if not re.search(pattern, text)]
        texts = [self.texts[row] for row in kept]
        return Source(texts, self.labels[kept], self.vectors[kept], self.stands_for[kept], self.weight)

    def text_weights(self) -> Float[np.ndarray, " texts"]:
        """Its classes weigh the same."""
        counts = np.bincount(self.labels)
        return self.weight / np.count_nonzero(counts) / counts[self.labels]


def load_sources(folder: Path, encoder: Encoder, per_class: int, spanish: bool) -> dict[str, Source]:
    def source(texts: Iterable[str], labels: Iterable[int], weight: float, most: int | None = None) -> Source:
        rows = pd.DataFrame({"text": map(clean, texts), "label": labels}).drop_duplicates("text")
        drawn = rows.sample(frac=1, random_state=0).groupby("label").head(most or len(rows))
        kept, classes = drawn.text.tolist(), drawn.label.to_numpy(int)
        stands_for = (np.bincount(rows.label) / np.bincount(classes))[classes]
        return Source(kept, classes, encoder.encode(kept), stands_for, weight)

    def ordinary(texts: Sequence[str], weight: float, most: int | None = None) -> Source:
        return source(texts, [0] * len(texts), weight, most)

    languages = ["en", "es"] if spanish else ["en"]
    pans = {x: pd.read_json(folder / f"pan24/{x}_train.jsonl", lines=True) for x in languages}
    flicc = pd.concat(map(pd.read_csv, sorted(folder.glob("flicc/fallacy_*.csv"))), ignore_index=True)
    pairs = pd.read_csv(folder / "model_written/conspiracy_pairs.csv")
    arguments = pd.read_csv(folder / "argkp/arguments_train.csv").argument.tolist()
    comments = pd.read_csv(folder / "goemotions/test.tsv", sep="\t", header=None)[0].tolist()
    chat = pd.read_json(folder / "ubuntu_irc/messages.jsonl.gz", lines=True).text[::50].tolist()
    questions = pd.read_csv(folder / "banking77/test.csv").text.tolist()
    theories, others = (read_messages(_WRITTEN / f"{name}.txt") for name in ("conspiratorial", "other"))
    return {
        **{f"PAN {x}": source(pan.text, pan.label, 600 / len(pans), per_class) for x, pan in pans.items()},
        "FLICC": source(flicc.text, flicc.label == "conspiracy theory", 400, per_class),
        "ArgKP": ordinary(arguments, 300, per_class // 3),
        "GoEmotions": ordinary(comments, 450, per_class // 3),
        "written": source(theories + others, [1] * len(theories) + [0] * len(others), 1100),
        "written pairs": source(pairs.text, pairs.label, 300),
        "everyday": ordinary(read_messages(EVERYDAY_FILE), 650),
        "IRC": ordinary(chat, 0, 1000),
        "Banking77": ordinary(questions, 0, 1000),
    }


def train(sources: Sequence[Source], encoder: SentenceEncoder, cues: list[str]) -> ready.Ready:
    """With no `cues` it reads no words either, only vectors."""
    sources = [source for source in sources if source.weight]
    texts = [text for source in sources for text in source.texts]
    vectors = unit_rows(np.concatenate([source.vectors for source in sources]))
    holders = collections.Counter(word for text in texts for word in set(ready.words_of(text)))
    common = sorted(word for word, count in holders.items() if count >= _FEWEST_TEXTS and word.isalpha())
    vocabulary = common if cues else []
    model = LogisticRegression(max_iter=1000).fit(
        sparse.hstack([vectors, ready.word_features(texts, vocabulary, cues)], format="csr"),
        np.concatenate([source.labels for source in sources]),
        np.concatenate([source.text_weights() for source in sources]),
    )
    bias, *weights, cue_weight = np.round([*model.intercept_, *model.coef_[0]], 3).tolist()
    width = vectors.shape[1]
    word_weights = dict(zip(vocabulary, weights[width:], strict=True))
    return ready.Ready(encoder, _CREDIT, bias, weights[:width], word_weights, cues, cue_weight)


def scores(model: ready.Ready, source: Source) -> str:
    """For the whole source, at its own share of conspiratorial texts."""
    probabilities, weights = model.probabilities(source.texts, source.vectors), source.stands_for
    line = f"flags {np.average(labels_of(probabilities), weights=weights):.1%}"
    if not source.labels.any():
        return line
    mcc = matthews_corrcoef(source.labels, labels_of(probabilities), sample_weight=weights)
    return f"{line}, MCC {mcc:.2f}, AUC {roc_auc_score(source.labels, probabilities):.2f}"


def main(_: list[str]) -> None:
    settings, english = load_config(_CONFIG.value).embed, _CONFIG.value == "default"
    encoder = Encoder.from_pretrained(settings.model, "float32", settings.max_length)
    sources = load_sources(Path(_DATA.value), encoder, _PER_CLASS.value, spanish=not english)
    named = SentenceEncoder.of(encoder.checkpoint, settings.max_length)
    cues = sorted({cue for line in read_messages(_WRITTEN / "cues.txt") for cue in line.split(", ")})
    cues = cues if english else []
    for corpus, subject in _SUBJECTS.items():
        left_out = [name for name in sources if name.startswith(corpus)]
        others = [source.without(subject) for name, source in sources.items() if name not in left_out]
        model = train(others, named, [cue for cue in cues if not re.search(subject, cue)])
        for name in left_out:
            print(f"{name}, left out: {scores(model, sources[name])}")
    train(list(sources.values()), named, cues).save(_FILES[_CONFIG.value])


if __name__ == "__main__":
    app.run(main)
