"""`sibe leaderboard`: the paper's Table 2, for any models on one split."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.analysis.findings.sheets import read_with_sheets
from sibe_jax.analysis.labelling.endpoint import Endpoint
from sibe_jax.analysis.report.tables import write_tables
from sibe_jax.core.classifier.splits import balanced_rows, split
from sibe_jax.corpus import Labelled, ReadOptions
from sibe_jax.corpus.labelled import LabelledFiles, named
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.errors import InputError
from sibe_jax.experiments.classifiers import SCORES, classifier_scores
from sibe_jax.experiments.entrants import FLOOR, QUERIED, Contest, enter, kind_of
from sibe_jax.parallel.memory import GIB
from sibe_jax.parallel.progress import log, log_reading
from sibe_jax.pipeline.labelling import SHOTS
from sibe_jax.stages import migration
from sibe_jax.stages.finetune import check_classes
from sibe_jax.store.disk import key_of
from sibe_jax.store.outputs import files_of
from sibe_jax.store.rows import rows_of, write_csv
from sibe_jax.store.workdir import Workdir
from sibe_jax.study.choices import Recipe

Row = dict[str, Any]
TEST_SHARE = 0.2
_OUTPUTS = ("leaderboard.csv", "leaderboard.md", "leaderboard.tex", "predictions.csv")


def leaderboard(
    labelled: LabelledFiles,
    workdir: str | Path,
    models: Sequence[str],
    recipe: Recipe,
    test: str | Path | None = None,
    balanced: int | None = None,
    endpoint: Endpoint | None = None,
    shots: int = SHOTS,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> str:
    """Trains or queries each of `models`, and scores all on the same texts. Returns the table, as text.

    Without a `test` file, a fifth of `labelled` is held out. `balanced` trains on only so many texts, half
    from each class.
    """
    entries, seed = list(dict.fromkeys([FLOOR, *filter(None, map(str.strip, models))])), recipe.load().seed
    if endpoint is None and (queried := [entry for entry in entries if kind_of(entry)[0] in QUERIED]):
        raise InputError(f"{queried[0]} sends the test texts to a server: name it with --endpoint.")
    if "://" in str(workdir):
        raise InputError("A leaderboard's workdir must be a local folder.")
    training, held = _split(labelled, test, balanced, seed, options)
    folder = Workdir(Path(workdir))
    contest = Contest(folder, training, held.texts, recipe, endpoint, shots)
    with folder.locked():
        migration.upgrade(folder)
        folder.outputs.check_free("leaderboard", _OUTPUTS)
        rows: list[Row] = []
        predictions = {"text": held.texts, "label": held.labels.tolist()}
        for entry in entries:
            log.info("Model %d of %d: %s", len(rows) + 1, len(entries), entry)
            row, predictions[entry] = _scored(entry, contest, held)
            rows.append(row)
        # A model that skips the hard texts must not outrank one that labels all.
        rows.sort(key=lambda row: (row.get("scored_texts") != len(held.texts), -row.get("mcc", -2)))
        note = _note(training, held, entries)

        def build(out: Path) -> Row:
            write_csv(out / "predictions.csv", list(predictions), rows_of(predictions))
            return {"table": write_tables(out / "leaderboard", list(map(_shown, rows)), rows, note)}

        result = folder.results.get("leaderboard", key_of(rows, predictions, note), build)
        folder.outputs.show({"leaderboard": files_of(result)})
    return f"{result.facts['table']}\nWrote {', '.join(_OUTPUTS)} in {folder.address()}"


def _split(
    labelled: LabelledFiles, test: str | Path | None, balanced: int | None, seed: int, options: ReadOptions
) -> tuple[Labelled, Labelled]:
    everything = read_with_sheets(labelled, options)
    log_reading(everything.columns, everything.dropped, {})
    if test is None:
        rows, held_rows = split(everything.labels, TEST_SHARE, seed)
        held = everything.take(held_rows)
    else:
        held = read_with_sheets(test, options)
        log_reading(held.columns, held.dropped, {})
        unseen = set(everything.texts) - set(held.texts)
        rows = np.flatnonzero([text in unseen for text in everything.texts])
        if repeated := len(everything.texts) - len(rows):
            log.info("%d labelled texts are in the test file too, and are left out of training", repeated)
    if balanced:
        if (most := 2 * np.bincount(everything.labels[rows], minlength=2).min()) < balanced:
            raise InputError(f"--balanced is {balanced}, but the texts outside the test set allow {most}.")
        rows = rows[np.sort(balanced_rows(everything.labels[rows], balanced, seed))]
    check_classes(f"the training part of {named(labelled)}", everything.labels[rows])
    return everything.take(rows), held


def _scored(entry: str, contest: Contest, held: Labelled) -> tuple[Row, list]:
    try:
        probabilities, facts = enter(entry, contest)
    except Exception as error:  # A full device or an odd config must not cost the other models their table.
        why = " ".join((str(error) if isinstance(error, InputError) else repr(error)).split())
        log.warning("%s failed: %s", entry, why)
        return {"model": entry, "method": "failed", "note": why}, [None] * len(held.texts)
    finally:
        # One model's programs and weights must not count in the next one's memory.
        if jax := sys.modules.get("jax"):
            jax.clear_caches()
        gc.collect()
    row = {
        "model": entry,
        "method": facts["method"],
        **classifier_scores(held.labels, probabilities),
        **facts,
    }
    return row, [None if np.isnan(x) else x for x in probabilities.tolist()]


def _shown(row: Row) -> Row:
    cells = {"model": row["model"], "method": row["method"]}
    if "mcc" in row:
        for name, title in SCORES.items():
            cells[title] = f"{row[name]:.3f} ({row[f'{name}_low']:.2f}–{row[f'{name}_high']:.2f})"
        cells["ECE"], cells["by chance"] = row["calibration_error"], row["calibration_error_by_chance"]
        for title, name in (("training s", "training_seconds"), ("labelling s", "labelling_seconds")):
            cells[title] = f"{row[name]:,.1f}" if name in row else None
        cells["GiB"] = f"{row['peak_bytes'] / GIB:.1f}" if "peak_bytes" in row else None
    return cells | ({"note": row["note"]} if row.get("note") else {})


def _note(training: Labelled, held: Labelled, entries: Sequence[str]) -> str:
    note = (
        f"{len(training.texts):,} texts for training and validation ({training.labels.mean():.0%}"
        f" conspiratorial), and {len(held.texts):,} others for the test ({held.labels.mean():.0%}). Scores"
        " are for the conspiratorial class, over the texts that a model labelled. The 95% intervals resample"
        " the test texts, and leave out the spread between seeds. ECE is the calibration error, beside what"
        " perfect calibration would show by chance on so few texts."
        " Times include compiling, an endpoint's is the sum over its requests, and memory is the host's."
    )
    if held.labelling_models:
        note += (
            f" The test texts are model-labelled ({', '.join(held.labelling_models)}), so this is agreement."
        )
    if any(kind_of(entry)[0] == "trained" for entry in entries):
        note += " A model taken as given scores too well if it was trained on these test texts."
    return note
