"""Scores the default recipe beside its untrained self, plain Ward and BERTopic, on sets with known groups.

The sets are cut from public data: ArgKP's arguments_train.csv, GoEmotions' train.tsv, Ubuntu IRC lines as
JSON Lines, and PAN 2024's en_train.jsonl. --draw picks the subsets and the noise. The defaults were chosen
on whole ArgKP, on PAN and on other draws, so only the subsets are new, and their topics are not.

Example: python tools/quality.py --argkp=arguments_train.csv --goemotions=train.tsv --chat=messages.jsonl.gz
"""

import collections
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.analysis.scoring.intervals import agreement
from sibe_jax.bin._command import Arguments, Command
from sibe_jax.core.vectors import unit_rows
from sibe_jax.corpus import ReadOptions, read_corpus
from sibe_jax.experiments.baselines import bertopic, plain_ward
from sibe_jax.experiments.sweep import Run, sweep
from sibe_jax.pipeline import commands
from sibe_jax.pipeline.opening import read_only
from sibe_jax.stages.cluster import load_scorer
from sibe_jax.stages.embed import load_plain_vectors
from sibe_jax.stages.graph import on_graph
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.rows import write_csv
from sibe_jax.study import files
from sibe_jax.study.choices import Recipe

Rows = list[dict[str, Any]]
# A chat line that names exactly one of these is in its group.
_SUBJECTS = (
    "skype thunderbird bluetooth virtualbox python gparted xorg ntfs dns webcam cron raid vlc ftp monitor "
    "keyboard torrent swap fonts battery"
)


def _read(path: str, **options: Any) -> Rows:
    return read_corpus([path], ReadOptions(**options)).table.drop_columns(["id", "chat", "date"]).to_pylist()


def _subset(rows: Rows, groups: int, random: np.random.Generator) -> Rows:
    """Some groups, each thinned to 15-100% of its size, and one of its stances to 5, 20 or 100%."""
    chosen = random.permutation(sorted({row["group"] for row in rows}))[:groups]
    keep: dict[str, Float[np.ndarray, " 2"]] = {
        str(group): random.uniform(0.15, 1) * random.permutation(np.r_[1, random.choice([0.05, 0.2, 1])])
        for group in chosen
    }
    return [
        row for row in rows if row["group"] in keep and random.random() < keep[row["group"]][row["belief"]]
    ]


def _noisy(text: str, chatter: list[str], random: np.random.Generator) -> str:
    """7 to 13 consecutive words, and up to five from a Reddit comment."""
    words, length = text.split(), int(random.integers(7, 14))
    first = random.integers(max(1, len(words) - length + 1))
    return " ".join(
        words[first : first + length] + chatter[random.integers(len(chatter))].split()[: random.integers(6)]
    )


def _sets(flags: Arguments) -> Iterator[tuple[str, Rows]]:
    random = np.random.default_rng(flags.number("draw", 2, 0))
    arguments = _read(flags.argkp, text_column="argument", belief_column="stance", group_column="topic")
    yield "ArgKP", arguments
    for groups in (5, 10, 20):
        yield f"ArgKP, {groups} skewed topics", _subset(arguments, groups, random)
    with Path(flags.goemotions).open(encoding="utf-8") as lines:
        comments = [line.split("\t")[0] for line in lines]
    noisy = [{**row, "text": _noisy(row["text"], comments, random)} for row in arguments]
    for groups in (6, 12, 24):
        yield f"short and noisy, {groups} skewed topics", _subset(noisy, groups, random)
    chat = [row["text"] for row in _read(flags.chat)]
    pattern, by_subject = re.compile(rf"\b({'|'.join(_SUBJECTS.split())})\b"), collections.defaultdict(list)
    for text in chat:
        if len(named := set(pattern.findall(text.lower()))) == 1:
            by_subject[named.pop()].append(text)
    lines_by_subject = [
        {"text": text, "belief": int("?" in text), "group": subject}
        for subject, texts in by_subject.items()
        for text in texts[:400]
    ]
    for groups in (8, 20):
        yield f"chat, {groups} skewed subjects", _subset(lines_by_subject, groups, random)
    # Chat has no belief labels: whether a line asks a question stands in.
    yield (
        "chat",
        [{"text": chat[i], "belief": int("?" in chat[i])} for i in random.permutation(len(chat))[:5000]],
    )
    if flags.pan:
        yield "PAN", _read(flags.pan, belief_column="label")


def _score(name: str, rows: Rows, folder: Path, recipe: Recipe, seeds: int) -> Rows:
    source, workdir = folder / f"{name}.csv", folder / name
    write_csv(source, list(rows[0]), rows)
    options = ReadOptions(belief_column="belief", group_column="group" if "group" in rows[0] else None)
    commands.run([source], workdir, recipe, options=options)
    with read_only(workdir) as study:
        config, scorer, encoded = study.config, load_scorer(study), unit_rows(load_plain_vectors(study))
        configs = {"default": config, "untrained": config.override({"gnn.epochs": 0})}
        runs = {
            Run(each.override({"seed": seed})): method
            for method, each in configs.items()
            for seed in range(seeds)
        }
        found: dict[str, list[tuple[np.ndarray, Any]]] = collections.defaultdict(list)
        texts = files.load_node_texts(corpus_of(study))
        for outcome in sweep(list(runs), on_graph(study), scorer):
            found[runs[outcome.run]].append((outcome.labels, outcome.scores))
    k, own = round(np.mean([scores["k"] for _, scores in found["default"]])), scorer.space(encoded)
    for each in (plain_ward(encoded, config), *bertopic(encoded, texts, k, config)):
        if each.labels is not None:
            scores = scorer.partition(each.labels, own, config.cluster.keywords)
            if each.own_keywords:
                scores["own_keywords_c_v"] = scorer.topics(each.own_keywords)["c_v"]
            found[each.method].append((each.labels, scores | scorer.leakage(own, "persona")))
    return [
        {
            "set": name,
            "texts": len(encoded),
            "method": method,
            "ari_between_seeds": agreement([labels for labels, _ in results]),
        }
        | {
            score: float(np.mean([scores[score] for _, scores in results]))
            for score in results[0][1]
            if all(isinstance(scores[score], int | float) for _, scores in results)
        }
        for method, results in found.items()
    ]


def _act(flags: Arguments) -> str:
    folder, seeds = Path(flags.output or "runs/quality"), flags.number("seeds", 5)
    rows = [row for name, texts in _sets(flags) for row in _score(name, texts, folder, flags.recipe, seeds)]
    names = (
        "set",
        "texts",
        "method",
        "k",
        "nmi_groups",
        "persona_belief_auc_neighbours",
        "c_v",
        "ari_between_seeds",
    )
    shown = [{name: row.get(name) for name in names} for row in rows]
    return write_tables(folder / "quality", shown, rows, f"The networks' rows are means of {seeds} seeds.")


COMMAND = Command(
    __doc__,
    _act,
    ["argkp", "goemotions", "chat"],
    ["config"],
    {
        "argkp": "ArgKP's arguments_train.csv.",
        "goemotions": "GoEmotions' train.tsv.",
        "chat": "Ubuntu IRC lines.",
        "pan": "PAN 2024's English messages, with a label column.",
        "draw": "The seed of the subsets and the noise; 2 by default.",
        "seeds": "Seeds of the network; 5 by default.",
        "output": "The folder for results; runs/quality by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
