"""Learns the corpus's beliefs from its coded answers, and brings every output up to date."""

import textwrap
from pathlib import Path

import numpy as np

from sibe_jax.analysis.findings.advice import another_round
from sibe_jax.analysis.findings.sheets import BELIEF
from sibe_jax.errors import InputError
from sibe_jax.pipeline import opening
from sibe_jax.pipeline.coding import SIZE
from sibe_jax.pipeline.commands import published
from sibe_jax.stages.codebook import Codebook
from sibe_jax.stages.learned import FEWEST_ANSWERS, LEARNED, teach
from sibe_jax.stages.prevalence import PREVALENCE


def learn(workdir: str | Path, undo: bool = False) -> tuple[str, str]:
    """Returns the archetype table, and whether another round is worth it, as text.

    The archetypes, with their names and merges, stay as they are. `undo` goes back to the first classifier.
    """
    with opening.finished(workdir) as study:
        if undo:
            teach(study, [], np.empty(0), [])
            return published(study), "Beliefs are as they were before `sibe learn`. The answers are kept."
        # The cluster stage's result will change, and only the archetypes' members are needed here.
        before = study.with_config(study.config)
        before.keep(but=())
        book = Codebook(before)
        coded = book.coded(BELIEF)
        if len(coded.texts) < FEWEST_ANSWERS:
            raise InputError(
                f"{study.workdir.address()} has {len(coded.texts)} coded texts of this corpus, and learning"
                f" takes at least {FEWEST_ANSWERS}: run `sibe sample`, fill in its sheet, then `sibe coded`."
            )
        teach(study, [book.frame.texts[text] for text in coded.texts], coded.verdicts, coded.models)
        summary, facts = published(study), study[PREVALENCE].facts
        more = min(SIZE, len(book.frame.texts) - len(book.coded(BELIEF, unsure=0).texts))
        advice = another_round(facts["rows"], study[LEARNED].facts["gain_from_last_half"], more)
        learned = "Learned from {texts:,} texts, {positives:,} of them conspiratorial.".format(
            **facts["sample"]
        )
        return summary, textwrap.fill(f"{learned} {advice}", 110)
