"""Measures what the everyday messages do for fine-tuning: how many false alarms go, and what MCC that costs.

Example: python tools/everyday_flags.py --labelled=en_train.jsonl --ordinary=chat.csv,reviews.csv

Each seed holds out another fifth of the labelled texts as its test. The ordinary files are never trained on,
and every text of theirs that is flagged counts as a false alarm.
"""

from pathlib import Path

import numpy as np
from absl import app, flags
from sklearn.metrics import matthews_corrcoef

from sibe_jax import load_config
from sibe_jax.core.classifier.finetune import finetune
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import ReadOptions, clean, read_corpus, read_labelled

_LABELLED = flags.DEFINE_string("labelled", None, "A file of texts and labels.", required=True)
_ORDINARY = flags.DEFINE_list("ordinary", None, "Files of messages with no conspiracy.", required=True)
_CONFIG = flags.DEFINE_string("config", "small", "A recipe, or a config file.")
_SHARES = flags.DEFINE_list("shares", "0.25,0", "The values of classifier.everyday_share to compare.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "For each share.", lower_bound=1, upper_bound=5)
_MOST = flags.DEFINE_integer("most", None, "The most labelled texts for training and validation.")


def main(_: list[str]) -> None:
    labelled, texts = read_labelled(_LABELLED.value, ReadOptions()), {}
    for path in _ORDINARY.value:
        texts[Path(path).stem] = list(
            map(clean, read_corpus([path], ReadOptions()).table["text"].to_pylist())
        )
    order = np.random.default_rng(0).permutation(len(labelled.texts))
    for seed in range(_SEEDS.value):
        test = order[seed::5]
        train = order[~np.isin(order, test)][: _MOST.value]
        for share in _SHARES.value:
            config = load_config(_CONFIG.value, {"classifier.everyday_share": share, "seed": seed})
            base = find_checkpoint(config.classifier.model)
            tuned = finetune(base, [labelled.texts[i] for i in train], labelled.labels[train], config).encoder
            found = tuned.logits([labelled.texts[i] for i in test]).argmax(1)
            flagged = [f"{name} {tuned.logits(some).argmax(1).mean():.1%}" for name, some in texts.items()]
            mcc = matthews_corrcoef(labelled.labels[test], found)
            print(f"seed {seed}, share {share}: MCC {mcc:.3f}; flags {', '.join(flagged)}", flush=True)


if __name__ == "__main__":
    app.run(main)
