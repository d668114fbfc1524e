"""Each archetype's words by a lexicon's categories, and its discourse features."""

import importlib.util
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.errors import InputError
from sibe_jax.parallel.writer import on_writer
from sibe_jax.pipeline import files
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.store.rows import write_csv
from sibe_jax.store.workdir import Result, file_digest, key_of, replacing

_EMPATH = "Empath (Fast, Chen and Bernstein 2016; MIT licence), which is in English"


def check_lexicon(pipeline: Pipeline) -> str:
    """Refuses a bad lexicon, and returns a good one's digest."""
    return on_writer(lambda: file_digest(_lexicon_file(pipeline)))


def _lexicon_file(pipeline: Pipeline) -> Path:
    """A user's file is checked once and copied, so that the workdir outlasts the original."""
    name = pipeline.config.report.lexicon
    if not name:
        # Only its data is used: importing it would load an HTTP client.
        if (package := importlib.util.find_spec("empath")) is None:
            raise InputError("The default lexicon is missing: `pip install empath`, or give --lexicon.")
        return Path(str(package.origin)).parent / "data" / "categories.tsv"
    given = Path(name)
    copy = pipeline.workdir / f"stages/lexicon-{key_of(name)[:8]}{given.suffix.lower()}"
    if not given.is_file() and not copy.is_file():
        raise InputError(f"{given}: no such lexicon file; check --lexicon.")
    if given.is_file() and not (copy.is_file() and file_digest(copy) == file_digest(given)):
        from sibe_jax.analysis.findings.dictionaries import read_lexicon

        read_lexicon(given)
        with replacing(copy) as partial:
            shutil.copyfile(given, partial)
    return copy


def profiles(pipeline: Pipeline) -> Result:
    digest, name = check_lexicon(pipeline), Path(pipeline.config.report.lexicon).name
    clustered, root = pipeline.cluster(), pipeline.workdir.root

    def count(_out: Path) -> dict[str, Any]:
        from sibe_jax.analysis.findings.dictionaries import read_empath, read_lexicon
        from sibe_jax.analysis.findings.lexicon import count_categories

        lexicon = (read_lexicon if name else read_empath)(_lexicon_file(pipeline))
        labels, copies = _members(root)
        words, counts = count_categories(files.load_node_texts(root), labels, copies, lexicon)
        words, counts = np.append(words, words.sum()), np.vstack([counts, counts.sum(0)])
        percent = (100 * counts / np.maximum(words, 1)[:, None]).round(4).tolist()
        rows = zip([*range(len(words) - 1), "all"], words.astype(int).tolist(), percent, strict=True)
        return {
            "categories": lexicon.categories,
            "rows": [dict(zip(("archetype", "words", "percent"), row, strict=True)) for row in rows],
        }

    def build(out: Path) -> dict[str, Any]:
        facts = {"lexicon": name or _EMPATH, **counted.facts, "discourse": _discourse(pipeline)}
        _write_table(out / "profiles.csv", facts, [row["name"] for row in clustered.facts["archetypes"]])
        return facts

    # Counting is a stage apart, so that renaming an archetype doesn't repeat it.
    partition = (pipeline.workdir.read("cluster") or {})["digests"][files.PARTITION]
    words_key = key_of(pipeline.corpus().digest, partition, digest)
    counted = pipeline.workdir.stage("words", words_key, (), count)
    key = key_of(words_key, clustered.digest, pipeline.embed().digest, name)
    return pipeline.workdir.stage("profiles", key, files.OUTPUTS["profiles"], build)


def _members(root: Path) -> tuple[Int[np.ndarray, " nodes"], Int[np.ndarray, " nodes"]]:
    """Each text's archetype and copies."""
    return files.load_array(root / files.PARTITION, "labels"), files.load_index(root).counts


def _discourse(pipeline: Pipeline) -> list[dict[str, Any]]:
    from sibe_jax.core.features.discourse import feature_names

    root, names = pipeline.workdir.root, feature_names(pipeline.config.embed)
    features, (labels, copies) = files.load_array(root / files.EMBEDDED, "features"), _members(root)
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
