"""Says in words what a study's shares and their limits mean."""

from collections.abc import Mapping
from typing import Any

_ADVICE = " For corrected shares, have people code a sample: see `sibe sample`."
_UNCORRECTED = "The share is the classifier's: that of the messages it flags, not corrected for its errors."


def share_note(facts: Mapping[str, Any]) -> str:
    """Returns the note that stands under the shares, given the prevalence stage's facts."""
    missing, archetypes = facts["not_measured"], len(facts["rows"]) - 1
    if facts["basis"] == "coded":
        note = _sample_note(facts["sample"], facts["source"])
        return f"{note} Archetypes with no coded text ({missing}) are not measured." if missing else note
    if facts["basis"] == "column":
        return (
            "The share is that of the messages which the belief column marks, with a 95% binomial (Wilson)"
            " interval. The interval takes the column's labels as true, and is wider where many messages are"
            " copies of one text or come from few authors."
        )
    if missing == archetypes:
        return (
            "No share is measured: the classifier has not been tested on messages like these. What it flags"
            f" is provisional, and may be far off.{_ADVICE}"
        )
    note = f"{_UNCORRECTED} {_error_note(facts)}"
    if missing:
        note += (
            f" In {missing} of the {archetypes} archetypes most messages are unlike those that it was tested"
            " on. These are not measured, and count as unflagged in every other share."
        )
    return note + _ADVICE


def _sample_note(sample: Mapping[str, Any], source: str) -> str:
    if by_model := sample["model_labelled"]:
        how_many = "all" if by_model == sample["texts"] else f"{by_model:,}"
        origin = f"{how_many} of them model-labelled by {' and '.join(sample['models'])}"
        truth = "the model's labels as true, which they may not be"
    else:
        origin = "coded by one coder" if sample["coders"] == 1 else f"coded by {sample['coders']} coders"
        truth = "the coders' majority as true"
    return (
        f"The share is estimated from a random sample of {sample['texts']:,} texts, {origin}, and counts"
        f" every copy of a text. Its 95% interval covers sampling error, whatever the {source}'s errors are."
        f" It takes {truth}."
    )


def _error_note(facts: Mapping[str, Any]) -> str:
    if "model_labelled" in facts:
        return (
            "It was trained on model-labelled texts, so its errors against people's judgement are unknown,"
            " and no range can be given."
        )
    if facts["validation"] is None:
        return "This classifier came with no measured error, so no range can be given."
    (true_0, false_1), (false_0, true_1) = facts["validation"]
    return (
        f"In validation it flagged {false_1} of {true_0 + false_1} other texts, and missed {false_0} of"
        f" {false_0 + true_1} conspiratorial ones. The range holds the true share if it errs no more often on"
        " the archetype's familiar messages than those counts allow (their 95% limits), whatever the"
        " unfamiliar ones are. It may err more on some subjects."
    )
