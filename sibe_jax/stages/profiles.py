"""Each archetype's words by a lexicon's categories, and its discourse features."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.analysis.empath_file import empath_file
from sibe_jax.corpus.files import check_encoding
from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.stages.cluster import CLUSTER, load_labels
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.store.disk import file_digest, key_of, replacing
from sibe_jax.store.results import Facts
from sibe_jax.store.rows import write_csv
from sibe_jax.study import files
from sibe_jax.study.study import Stage, Study

_EMPATH = "Empath (Fast, Chen and Bernstein 2016; MIT licence), which is in English"


def check_lexicon(study: Study) -> str:
    """Refuses a bad lexicon, and returns what a good one is known by."""
    check_encoding(encoding := study.config.report.lexicon_encoding, "The lexicon's encoding")
    return on_writer(lambda: file_digest(_lexicon_file(study))) + encoding


def _lexicon_file(study: Study) -> Path:
    """A user's file is checked once and copied, so that the workdir outlasts the original."""
    name = study.config.report.lexicon
    if not name:
        return empath_file()
    given = Path(name)
    copy = study.workdir / f"stages/lexicon-{key_of(name)[:8]}{given.suffix.lower()}"
    if not given.is_file() and not copy.is_file():
        raise InputError(f"{given}: no such lexicon file; check --lexicon.")
    if given.is_file() and not (copy.is_file() and file_digest(copy) == file_digest(given)):
        from sibe_jax.analysis.findings.dictionaries import read_lexicon

        read_lexicon(given, study.config.report.lexicon_encoding)
        with replacing(copy) as partial:
            shutil.copyfile(given, partial)
    return copy


def _count_words(study: Study, _out: Path) -> Facts:
    from sibe_jax.analysis.findings.dictionaries import read_empath, read_lexicon
    from sibe_jax.analysis.findings.lexicon import count_categories

    settings, path = study.config.report, _lexicon_file(study)
    lexicon = read_lexicon(path, settings.lexicon_encoding) if settings.lexicon else read_empath(path)
    corpus = corpus_of(study)
    texts, copies = files.load_node_texts(corpus), files.load_index(corpus).counts
    words, counts = count_categories(texts, load_labels(study), copies, lexicon)
    words, counts = np.append(words, words.sum()), np.vstack([counts, counts.sum(0)])
    percent = (100 * counts / np.maximum(words, 1)[:, None]).round(4).tolist()
    rows = zip([*range(len(words) - 1), "all"], words.astype(int).tolist(), percent, strict=True)
    return {
        "categories": lexicon.categories,
        "rows": [dict(zip(("archetype", "words", "percent"), row, strict=True)) for row in rows],
    }


def _lexicon_name(study: Study) -> str:
    return Path(study.config.report.lexicon).name or _EMPATH


def _build(study: Study, out: Path) -> Facts:
    facts = {"lexicon": _lexicon_name(study), **study[WORDS].facts, "discourse": _discourse(study)}
    _write_table(out / "profiles.csv", facts, [row["name"] for row in study[CLUSTER].facts["archetypes"]])
    return facts


def _discourse(study: Study) -> list[dict[str, Any]]:
    from sibe_jax.core.features.discourse import feature_names

    names, features = (
        feature_names(study.config.embed),
        files.load_array(study[EMBED] / files.EMBEDDED, "features"),
    )
    labels, copies = load_labels(study), files.load_index(corpus_of(study)).counts
    members = [*((number, labels == number) for number in range(labels.max() + 1)), ("all", labels >= 0)]
    return [
        {"archetype": archetype}
        | dict(zip(names, (copies[its] @ features[its] / copies[its].sum()).round(6).tolist(), strict=True))
        for archetype, its in members
        if names
    ]


def _write_table(path: Path, facts: dict[str, Any], names: list[str]) -> None:
    """A row for each archetype and measure, since a lexicon's category can have any name."""
    rows = []
    for place, (row, name) in enumerate(zip(facts["rows"], [*names, "All"], strict=True)):
        features = list(facts["discourse"][place].items())[1:] if facts["discourse"] else []
        for measure, values in (
            ("count", [("words", row["words"])]),
            ("percent of words", zip(facts["categories"], row["percent"], strict=True)),
            ("mean", features),
        ):
            rows += [(row["archetype"], name, category, measure, value) for category, value in values]
    columns = ("archetype", "name", "category", "measure", "value")
    write_csv(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))


# Counting is a stage apart, so that renaming an archetype doesn't repeat it.
WORDS = Stage(
    "words",
    key=lambda study: (
        corpus_of(study).digest,
        study[CLUSTER].digests[files.PARTITION],
        check_lexicon(study),
    ),
    build=_count_words,
    code=("stages.profiles",),
)
PROFILES = Stage(
    "profiles",
    key=lambda study: (study.digests(WORDS, CLUSTER, EMBED), _lexicon_name(study)),
    build=_build,
    code=("stages.profiles",),
    outputs=("profiles.csv",),
)
