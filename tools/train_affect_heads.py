"""Trains the shipped sentiment and emotion heads on GoEmotions, and prints their test scores.

Example: python tools/train_affect_heads.py --goemotions=DIR
"""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from absl import app, flags
from jaxtyping import Bool, Float
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neural_network import MLPClassifier

from sibe_jax import Encoder
from sibe_jax.core.features import affect
from sibe_jax.core.vectors import unit_rows
from sibe_jax.corpus import clean
from sibe_jax.settings import SENTENCE_ENCODER

_DATA = flags.DEFINE_string(
    "goemotions", None, "Folder with {train,dev,test}.tsv and labels.txt.", required=True
)
_OUTPUT = flags.DEFINE_string("output", str(affect.HEADS_FILE), "The .safetensors file to write.")

_CREDIT = "Trained on GoEmotions (Demszky et al., ACL 2020; CC BY 4.0), which people labelled."
# GoEmotions' own sentiment and Ekman groups, but for joy: theirs is the whole positive group.
_JOY = "amusement excitement joy love pride relief"
_ANGER = "anger annoyance disapproval"
_FEAR = "fear nervousness"
_SADNESS = "disappointment embarrassment grief remorse sadness"
_GROUPS = {
    "positive": f"{_JOY} admiration approval caring desire gratitude optimism",
    "negative": f"{_ANGER} {_FEAR} {_SADNESS} disgust",
    "joy": _JOY,
    "anger": _ANGER,
    "fear": _FEAR,
    "sadness": _SADNESS,
}


def load_split(
    folder: Path, split: str, encoder: Encoder
) -> tuple[Float[np.ndarray, "texts 384"], Bool[np.ndarray, "texts 6"]]:
    names = (folder / "labels.txt").read_text(encoding="utf-8").split()
    with (folder / f"{split}.tsv").open(encoding="utf-8") as lines:
        rows = [line.split("\t") for line in lines]
    emotions = [{names[int(index)] for index in row[1].split(",")} for row in rows]
    targets = [
        [bool(felt & set(_GROUPS[output].split())) for output in affect.HEAD_OUTPUTS] for felt in emotions
    ]
    return unit_rows(encoder.encode([clean(row[0]) for row in rows])), np.array(targets)


def main(_: list[str]) -> None:
    encoder = Encoder.from_pretrained(SENTENCE_ENCODER, "auto")
    train, dev, test = (load_split(Path(_DATA.value), split, encoder) for split in ("train", "dev", "test"))
    model, best = MLPClassifier((128,), learning_rate_init=2e-3, random_state=0), 0.0
    for _epoch in range(20):
        model.partial_fit(*train, classes=range(len(affect.HEAD_OUTPUTS)))
        if (score := average_precision_score(dev[1], model.predict_proba(dev[0]))) > best:
            best, arrays = score, [*model.coefs_, *model.intercepts_]
            names = ("hidden.weight", "output.weight", "hidden.bias", "output.bias")
            heads = {name: array.astype(np.float32) for name, array in zip(names, arrays, strict=True)}
            safetensors.numpy.save_file(heads, _OUTPUT.value, {"credit": _CREDIT})
    predicted = affect.head_probabilities(test[0], Path(_OUTPUT.value))
    for name, truth, probability in zip(affect.HEAD_OUTPUTS, test[1].T, predicted.T, strict=True):
        scores = {"auc": roc_auc_score(truth, probability), "ap": average_precision_score(truth, probability)}
        print(name, json.dumps({k: round(v, 3) for k, v in {**scores, "share": truth.mean()}.items()}))


if __name__ == "__main__":
    app.run(main)
