"""Exports a sample for people to code, and reads their answers back."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sibe_jax.analysis.archetype_table import shareable_row
from sibe_jax.analysis.findings import agreement
from sibe_jax.analysis.findings.sampling import draw
from sibe_jax.analysis.findings.sheets import (
    BELIEF,
    QUESTIONS,
    Answer,
    read_answers,
    sheet_files,
    write_sheet,
)
from sibe_jax.analysis.privacy import for_readers
from sibe_jax.analysis.report.tables import markdown
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.corpus import list_files
from sibe_jax.corpus.columns import normal_name
from sibe_jax.corpus.records import quoted
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.commands import Paths, published
from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.codebook import Codebook
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.learned import best_guess
from sibe_jax.stages.prevalence import PREVALENCE
from sibe_jax.study import files
from sibe_jax.study.study import Study

# About an hour's coding.
SIZE = 300
# Two people hardly ever agree on every one of this many texts.
_TOO_MANY_TO_MATCH = 50
# So many answers of yes, so many rows skipped among them and not one no: the coder's blanks mean no.
_TOO_MANY_WITHOUT_A_NO = 3


def sample(
    workdir: str | Path, output: str | Path, per_archetype: int | None = None, size: int | None = None
) -> str:
    """Draws among the texts not yet coded. Until answers are read, the same call gives the same sheet."""
    output = Path(output)
    if output.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"--output must be a .csv or .xlsx file, not {output}.")
    if size is not None and per_archetype is not None:
        raise InputError("Give --size or --per_archetype, not both.")
    if (count := next(each for each in (size, per_archetype, SIZE) if each is not None)) < 2:
        raise InputError(f"A sample's size must be at least 2, not {count}.")
    if taken := [path for path in sheet_files(output) if path.exists()]:
        raise InputError(f"{taken[0]} exists, and may hold someone's coding: choose another --output.")
    with opening.finished(workdir) as study:
        study.keep(but=())
        if study.workdir.outputs.holds(output):
            raise InputError(f"--output {output} is one of the workdir's results: choose another name.")
        book = Codebook(study)
        frame, wanted = book.frame, np.ones(len(book.frame.texts), bool)
        for question in QUESTIONS:
            wanted[book.coded(question, unchanged_only=True, unsure=0).texts] = False
        if not wanted.any():
            raise InputError("Every text has been coded: there is nothing left to sample.")
        guess, by_archetype = best_guess(study, book.coded(BELIEF).texts), per_archetype is not None
        # Another design gets other random numbers, since rounds are weighted as independent.
        state = hashlib.sha256(np.stack([frame.archetypes, labels_of(guess), wanted]).astype("<i8").tobytes())
        random = np.random.default_rng([study.config.seed, count, by_archetype, *state.digest()])
        design = draw(
            frame.archetypes, guess, frame.copies, wanted, min(count, len(wanted)), random, by_archetype
        )
        show_slurs = study.config.report.show_slurs
        shown = (shareable_row(row, show_slurs) for row in study[CLUSTER].facts["archetypes"])
        about = [{"archetype": row["name"], "keywords": row["keywords"]} for row in shown]
        texts = files.load_masked_texts(corpus_of(study))
        rows = [
            {"item": item, "text": for_readers(texts[text], show_slurs), **about[frame.archetypes[text]]}
            for item, text in zip(book.add_sheet(design), design.drawn, strict=True)
        ]
    output.parent.mkdir(parents=True, exist_ok=True)
    write_sheet(output, rows)
    return (
        f"Wrote {len(rows):,} texts to {output}, and the coders' instructions to"
        f" {sheet_files(output)[-1] if output.suffix.lower() == '.csv' else 'its first sheet'}.\n"
        f"Give each coder a copy, then run: sibe coded --workdir={workdir} --input=FILE[,FILE]"
    )


def coded(workdir: str | Path, inputs: Paths, sheet: str | None = None, replace: bool = False) -> str:
    """Stores every file's answers or none. With `replace`, they may correct answers from another file."""
    paths = list_files(inputs)
    with opening.finished(workdir) as study:
        book = Codebook(study)
        readings = [
            (source, coder, read_answers(path, coder, sheet))
            for path, (source, coder) in zip(paths, _sources(paths, sheet, book), strict=True)
        ]
        _check(readings, book, replace)
        _check_blanks([answer for *_, answers in readings for answer in answers], book)
        lines = [_store(book, *reading) for reading in readings]
        lines += _compare_coders(book)
        then = f"To have every message's belief learn from the answers, run: sibe learn --workdir={workdir}"
        return "\n".join([*lines, "", *_fit_table(study), published(study), then])


def _sources(paths: Sequence[Path], sheet: str | None, book: Codebook) -> list[tuple[str, str]]:
    """Each file's full name, and its coder's: the file's own, with its folder's where two are namesakes."""
    earlier = {reading["path"]: reading["coder"] for reading in book.readings}
    stems, sources = Counter(normal_name(path.stem) for path in paths), []
    for path in map(Path.resolve, paths):
        folder = path.parent.name if stems[normal_name(path.stem)] > 1 else ""
        source = f"{path} ({sheet})" if sheet else str(path)
        sources.append((source, earlier.get(source, normal_name(f"{folder} {path.stem} {sheet or ''}"))))
    return sources


def _check(readings: Sequence[tuple[str, str, list[Answer]]], book: Codebook, replace: bool) -> None:
    stored = book.latest()
    given: dict[tuple[str, str, str], tuple[int | None, str]] = {}
    for source, _, answers in readings:
        for place, item, coder, question, value in answers:
            if item in book.items_of_other_corpora:
                raise InputError(
                    f"{place}: this sheet was drawn before the corpus changed, so it no longer represents it;"
                    " run on the earlier input again, or draw a new sample."
                )
            if item not in book.items:
                raise InputError(
                    f"{place}: the item {quoted(item)} is not from this workdir's samples; check --workdir,"
                    " and that the item column is unchanged."
                )
            key = item, coder, question
            if (first := given.setdefault(key, (value, place)))[0] != value:
                raise InputError(
                    f"{place}: {coder!r} gave this item another answer in {first[1]}; keep one, or tell the"
                    " coders apart by file name or in a column named coder."
                )
            if key in stored and stored[key][0] != value and stored[key][1] != source and not replace:
                raise InputError(
                    f"{place}: {coder!r} gave this item another answer in {stored[key][1]}; add --replace if"
                    " this corrects it, or rename the file or column if it is another coder's."
                )


def _check_blanks(answers: Sequence[Answer], book: Codebook) -> None:
    """A blank is not coded, so a sheet with only its conspiratorial rows marked would give shares of 100%."""
    new = {answer.item for answer in answers if answer.question == BELIEF}
    given = {key: value for key, (value, _) in book.latest().items()}
    given |= {(answer.item, answer.coder, answer.question): answer.value for answer in answers}
    for sheet in {book.items[item][0] for item in new}:
        marks = [
            (book.items[item][1], value)
            for (item, _, question), value in given.items()
            if question == BELIEF and item in book.items and book.items[item][0] == sheet
        ]
        rows, values = {row for row, _ in marks}, [value for _, value in marks]
        skipped = max(rows) + 1 - len(rows)
        if 0 not in values and min(values.count(1), skipped) >= _TOO_MANY_WITHOUT_A_NO:
            place = next(x.place for x in answers if book.items[x.item][0] == sheet)
            raise InputError(
                f"{place}: this sheet has yes under {BELIEF!r} but never no, and {skipped:,} rows among those"
                " are blank or missing. Write no in each that isn't conspiratorial, and ? in any other."
            )


def _store(book: Codebook, source: str, coder: str, answers: list[Answer]) -> str:
    stored, given = book.latest(), {answer[1:4]: answer.value for answer in answers}
    new = [(*key, value) for key, value in given.items() if key not in stored or stored[key][0] != value]
    coders = ", ".join(sorted({answer.coder for answer in answers}))
    line = f"{Path(source).name}: {len(given):,} answers by {coders}"
    if unsure := sum(value is None for value in given.values()):
        line += f"; {unsure:,} unsure, and left out"
    if changed := sum(each[:3] in stored for each in new):
        line += f"; {changed:,} replace earlier ones"
    if not new:
        return f"{line}; none is new."
    return f"{line}; kept in {book.workdir.address(book.add_reading(source, coder, new))}"


def _compare_coders(book: Codebook) -> list[str]:
    belief, lines = book.coded(BELIEF), []
    for pair in itertools.combinations(range(len(belief.coders)), 2):
        answers, names = belief.answers[:, pair], " and ".join(belief.coders[each] for each in pair)
        if shared := int((~np.isnan(answers)).all(1).sum()):
            kappa = agreement.cohen_kappa(answers)
            shown = "undefined, as both always gave one answer" if kappa is None else f"{kappa:.2f}"
            lines.append(f"{names} both coded {shared:,} texts: Cohen's kappa {shown}.")
            if kappa == 1 and shared >= _TOO_MANY_TO_MATCH:
                log.warning(
                    "%s never differ. If they are one person, delete one's coding-answers file.", names
                )
    return lines


def _fit_table(study: Study) -> list[str]:
    shown = "{fit_share:.0%} ({fit_low:.0%} to {fit_high:.0%})"
    rows = [
        {"archetype": row["archetype"], "name": row["name"], "messages that fit": shown.format(**row)}
        for row in study[PREVALENCE].facts["rows"]
        if row["fit_share"] is not None
    ]
    return [markdown(rows)] if rows else []
