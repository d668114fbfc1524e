"""Whether another round of coding is worth its hour. The limits are rules of thumb."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

# A round is worth it for this much MCC, or for this much less width in the whole corpus's interval.
_GAIN, _NARROWING = 0.02, 0.02
# Each doubling of the answers gains about this much of what the one before did.
_FALLING_OFF = 0.7
# Below this, a share is known well enough by its upper limit.
_NEGLIGIBLE = 0.01


def expected_gain(gain_from_last_half: float, coded: int, more: int) -> float:
    """Returns the MCC that `more` answers should add, going by what the last half of the `coded` added."""
    return _FALLING_OFF * max(gain_from_last_half, 0) * math.log2(1 + more / coded)


def another_round(rows: Sequence[Mapping[str, Any]], gain_from_last_half: float, more: int) -> str:
    """Whether `more` answers are worth it, and why. `rows` are the prevalence's, with the corpus's last."""
    *archetypes, overall = rows
    width = overall["high"] - overall["low"]
    if not more or not width:
        return "No round is left to do: every text has been drawn and answered."
    gain, kept = (
        expected_gain(gain_from_last_half, overall["coded"], more),
        math.sqrt(overall["coded"] / (overall["coded"] + more)),
    )
    missing = sum(row["share"] is None for row in archetypes)
    reasons = {
        "the classifier is still learning": gain >= _GAIN,
        "the corpus's interval is still wide": width * (1 - kept) >= _NARROWING,
        "the corpus's share is not yet known to within a factor of two": overall["high"]
        > max(2 * overall["low"], _NEGLIGIBLE),
        f"{missing} of the archetypes are not measured": missing > 0,
    }
    found = [reason for reason, holds in reasons.items() if holds]
    typical = statistics.median(row["high"] - row["low"] for row in archetypes)
    verdict = (
        f"is worth it: {'; '.join(found)}"
        if found
        else "is worth it only for narrower intervals in small groups"
    )
    return (
        f"Another round of {more:,} {verdict}. Expect it to add about {gain:.2f} to the MCC, and to narrow"
        f" the corpus's interval from {100 * width:.1f} points to about {100 * width * kept:.1f}, and a"
        f" typical archetype's from {100 * typical:.0f} to {100 * typical * kept:.0f}."
    )
