"""What coders' answers add to the prevalence: corrected shares, fit and agreement."""

from typing import Any

import numpy as np
from jaxtyping import Int

from sibe_jax.analysis.findings import agreement
from sibe_jax.analysis.findings.estimates import CodedShares
from sibe_jax.analysis.findings.sheets import BELIEF, FIT
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.classifier.scores import confusion_scores
from sibe_jax.stages.codebook import Codebook, Coded
from sibe_jax.stages.learned import held_out
from sibe_jax.study.study import Study


class Corrections:
    """`belief` and `fit` estimate each question's shares, or are None where nobody has answered it."""

    def __init__(self, study: Study, book: Codebook, text_of: Int[np.ndarray, " messages"]) -> None:
        """`text_of` is for the messages that have an archetype."""
        self._book, self._text_of = book, text_of
        self._belief, self._fit = book.coded(BELIEF), book.coded(FIT, unchanged_only=True)
        probabilities = held_out(study, self._belief.texts)
        self._labels = None if probabilities is None else labels_of(probabilities)
        self.belief = self._estimator(self._belief, self._labels)
        self.fit = self._estimator(self._fit, self._labels)

    def _estimator(self, coded: Coded, labels: Int[np.ndarray, " texts"] | None) -> CodedShares | None:
        if not len(coded.texts):
            return None
        archetypes = self._book.frame.archetypes
        values = np.full(len(archetypes), np.nan)
        values[coded.texts] = coded.verdicts
        labels = np.zeros_like(archetypes) if labels is None else labels
        return CodedShares(values, coded.chances, archetypes, labels, self._text_of)

    def facts(self, source: str) -> dict[str, Any]:
        """The `sample` and the `agreement` of the prevalence stage's facts."""
        belief, sample = self._belief, None
        measures = _between_coders(belief, "") | _between_coders(self._fit, " on fit")
        if self.belief:
            sample = {
                "texts": len(belief.texts),
                "positives": int((belief.verdicts == 1).sum()),
                "coders": int(belief.is_person.sum()),
                "model_labelled": int(belief.is_model_labelled.sum()),
                "models": belief.models,
                **self._test_labels(self.belief),
            }
            if sample["confusion"]:
                measures |= _against_labels(sample["confusion"], source, bool(belief.models))
        return {
            "sample": sample,
            "agreement": {name: x for name, x in measures.items() if x is not None} or None,
        }

    def _test_labels(self, estimator: CodedShares) -> dict[str, Any]:
        """The corpus's estimated messages as [[tn, fp], [fn, tp]], or the reason for having none."""
        if self._labels is None:
            return {"confusion": None, "untested": "it was trained on those very texts"}
        labels = self._labels[self._text_of]
        shares, messages = estimator.of(labels, 2), np.bincount(labels, minlength=2)
        if ((shares.coded == 0) & (messages > 0)).any():
            return {"confusion": None, "untested": "every coded text has the same label from it"}
        positives = messages * np.nan_to_num(shares.share)
        return {"confusion": [(messages - positives).tolist(), positives.tolist()]}

    def remarks(self) -> str:
        """Returns the sentences that the note adds on fit, and on answers that no longer count."""
        note = ""
        if self.fit:
            note += " Fit is the share of messages that coders would say fit their archetype."
        if outdated := len(self._book.coded(FIT).texts) - len(self._fit.texts):
            note += f" The fit ratings of {outdated:,} texts are set aside, as their archetypes have changed."
        if aside := self._book.set_aside():
            note += (
                f" {aside:,} coded texts are kept but not used: they were sampled before the corpus changed."
            )
        return note


def _between_coders(coded: Coded, subject: str) -> dict[str, float | None]:
    answers = coded.answers[:, coded.is_person]
    name, kappa = (
        ("Cohen's", agreement.cohen_kappa) if answers.shape[1] == 2 else ("Fleiss'", agreement.fleiss_kappa)
    )
    return {
        f"{name} kappa between coders{subject}": kappa(answers),
        f"Agreement between coders{subject}": agreement.observed_agreement(answers),
    }


def _against_labels(confusion: list[list[float]], source: str, by_model: bool) -> dict[str, float | None]:
    """For the corpus, since the sample has more than its share of doubtful texts."""
    scores, table = confusion_scores(confusion), np.array(confusion)
    labels, judges = "classifier" if source == "classifier" else "belief column", "coders"
    judges = "the model-labelled sample" if by_model else judges
    has_flags, has_positives = table[:, 1].any(), table[1].any()
    return {
        f"Cohen's kappa of {judges} with the {labels}": agreement.kappa_of(table),
        f"Precision of the {labels} in the corpus": scores["precision"] if has_flags else None,
        f"Recall of the {labels} in the corpus": scores["recall"] if has_positives else None,
        f"MCC of the {labels} in the corpus": scores["mcc"] if has_flags and has_positives else None,
    }
