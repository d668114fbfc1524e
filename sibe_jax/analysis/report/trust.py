"""Whether to trust a result, in plain words. The limits are rules of thumb."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sibe_jax.analysis.findings.agreement import kappa_of
from sibe_jax.analysis.report.wording import counted, percent, score
from sibe_jax.core.classifier.scores import confusion_scores

GOOD, CAUTION, NOTE, UNDEFINED = "Good", "Caution", "Note", "Undefined"
Metrics = dict[str, Any]


class Check(NamedTuple):
    subject: str
    verdict: str
    finding: str


def checks(metrics: Metrics) -> list[Check]:
    found = [*_labels(metrics), *_archetypes(metrics), *_coverage(metrics), *_shortcuts(metrics)]
    return found + [Check("Language", CAUTION, warning) for warning in metrics["languages"]["warnings"]]


def _labels(metrics: Metrics) -> Iterator[Check]:
    prevalence = metrics["prevalence"]
    sample, subject = (
        prevalence["sample"],
        "Belief labels" if prevalence["source"] == "column" else "Classifier",
    )
    if sample and sample["confusion"]:
        yield Check(subject, *_against_sample(prevalence))
    elif prevalence["source"] == "column":
        finding = "The labels come from a column of the input, and are taken as true."
        if both := metrics["belief"]["texts_labelled_both_ways"]:
            finding += f" Copies of {counted(both, 'text')} are labelled both ways."
        yield Check(subject, NOTE, finding)
    elif sample:
        yield Check(subject, CAUTION, f"The coded sample can't test it: {sample['untested']}.")
    else:
        yield Check(subject, *_before_coding(metrics))
    if sample:
        yield Check("Coded sample", *_coders(prevalence))
    if missing := prevalence["not_measured"]:
        why = "no coded text" if sample else "mostly messages unlike those that the classifier was tested on"
        yield Check("Shares", CAUTION, f"Not measured in {counted(missing, 'archetype')}, with {why}.")
    elif prevalence["basis"] == "classifier":
        yield Check("Shares", CAUTION, "Nobody has coded a sample, so they keep the classifier's errors.")


def _against_sample(prevalence: Metrics) -> tuple[str, str]:
    """The sample is of this corpus, so it overrules any validation on other texts."""
    sample, scores = prevalence["sample"], confusion_scores(prevalence["sample"]["confusion"])
    kappa = kappa_of(np.array(sample["confusion"])) or 0
    finding = (
        f"Judged by {counted(sample['texts'], 'coded text')} of this corpus, the labels find"
        f" {percent(scores['recall'])} of the conspiratorial messages, and {percent(scores['precision'])} of"
        f" those they flag are conspiratorial: kappa {kappa:.2f}, MCC {scores['mcc']:.2f} (0 is chance, 1 is"
        " perfect). A kappa below 0.6 is weak."
    )
    if prevalence["learned"]:
        finding += (
            " It learned from coded texts, so each was judged by a copy of it that never saw that text."
        )
    if confusion := prevalence["validation"]:
        finding += f" This overrules its MCC of {confusion_scores(confusion)['mcc']:.2f} on other texts."
    few = sample["texts"] < 100 or sample["positives"] < 10
    finding += f" With {counted(sample['positives'], 'conspiratorial text')} coded, that is rough." * few
    finding += " This is agreement with a model's labels, not with people's." * bool(sample["models"])
    return GOOD if kappa >= 0.6 and not few and not sample["models"] else CAUTION, finding


def _before_coding(metrics: Metrics) -> tuple[str, str]:
    prevalence = metrics["prevalence"]
    if copied := prevalence.get("model_labelled"):
        scores = confusion_scores(copied["confusion"])
        return CAUTION, (
            f"It was trained on texts that were model-labelled, by {' and '.join(copied['models'])}. On"
            f" held-out ones it agrees with {percent(scores['accuracy'])} of those labels (MCC"
            f" {scores['mcc']:.2f}). That doesn't measure how often either is right."
        )
    if not (confusion := prevalence["validation"]):
        origin = "is sibe's ready one" if metrics["belief"].get("ready") else "was trained outside this run"
        origin = "learned from a sample of another corpus" if prevalence["learned"] else origin
        return CAUTION, f"It {origin}, and has not been tested on these messages. Its labels are provisional."
    scores, ((true_0, false_1), (false_0, true_1)) = confusion_scores(confusion), confusion
    texts, unfamiliar = true_0 + false_1 + false_0 + true_1, prevalence["unfamiliar_share"]
    finding = (
        f"On {texts:,} labelled texts that it was not trained on, it found {true_1:,} of the"
        f" {false_0 + true_1:,} conspiratorial ones and wrongly flagged {false_1:,} of the"
        f" {true_0 + false_1:,} others: F1 {scores['f1']:.2f}, MCC {scores['mcc']:.2f} (0 is chance, 1 is"
        " perfect)."
    )
    finding += " So few texts measure its errors only roughly." * (texts < 200)
    if unfamiliar:
        finding += f" That says nothing of the {percent(unfamiliar)} of these messages that are unlike them."
    return GOOD if scores["mcc"] >= 0.7 and texts >= 200 and unfamiliar <= 0.15 else CAUTION, finding


def _coders(prevalence: Metrics) -> tuple[str, str]:
    sample = prevalence["sample"]
    measures = {name: x for name, x in (prevalence["agreement"] or {}).items() if "between coders" in name}
    finding = " ".join(f"{name}: {value:.2f}." for name, value in measures.items())
    kappas = [value for name, value in measures.items() if "kappa" in name]
    if sample["models"]:
        return CAUTION, (
            f"{sample['model_labelled']:,} of its {sample['texts']:,} texts are model-labelled, by"
            f" {' and '.join(sample['models'])}, so the shares keep that model's errors. {finding}"
        ).strip()
    if not kappas:
        return NOTE, "How far coders agree is unknown: that takes two who both find some texts of each kind."
    return CAUTION if min(kappas) < 0.6 else GOOD, f"{finding} A kappa below 0.6 is weak."


def _archetypes(metrics: Metrics) -> Iterator[Check]:
    scores = metrics["scores"]

    def judged(subject: str, name: str, verdict: str, finding: str) -> Check:
        if scores[name] is None:
            return Check(subject, UNDEFINED, f"It can't be measured: {scores['undefined'][name]}.")
        return Check(subject, verdict, finding)

    leak, before = (scores[f"{space}_belief_auc_neighbours"] or 0 for space in ("persona", "input"))
    finding = (
        f"A message's neighbours in the persona space predict its belief label with an AUC of {leak:.2f} (0.5"
        f" is not at all, 1 is always), against {before:.2f} before training. The archetypes' NMI with the"
        f" label is {score(scores, 'nmi_belief')} (0 is unrelated)."
    )
    leaks = leak > max(before, 0.6) + 0.02 or (scores["nmi_belief"] or 0) > 0.3
    if leaks:
        finding += (
            " The archetypes may partly restate belief, which would exaggerate the gaps between shares."
        )
    elif leak > 0.7:
        finding += " Some of this is expected where one side does most of the talking about a subject."
    verdict = CAUTION if leaks else GOOD if leak <= 0.7 else NOTE
    yield judged("Belief leak", "persona_belief_auc_neighbours", verdict, finding)

    apart = (scores["silhouette"] or 0) >= 0.25
    finding = (
        f"The silhouette is {score(scores, 'silhouette')} in the persona space (near 0 they overlap, near 1"
        f" they are far apart), and {score(scores, 'common_silhouette')} in the encoder's space, which"
        " training did not shape."
    )
    finding += " The archetypes shade into each other, so their borders are soft." * (not apart)
    yield judged("Separation", "silhouette", GOOD if apart else CAUTION, finding)

    few = metrics["corpus"]["distinct_readable_texts"] < 2000
    finding = (
        f"Coherence (c_v) is {score(scores, 'c_v')}: how far an archetype's keywords occur together, from 0"
        " to 1. Below 0.4 they are loosely related."
    )
    finding += " On so few texts, a random grouping can score as well." * few
    if lacking := scores.get("archetypes_without_coherence"):
        finding += f" It leaves out {counted(lacking, 'archetype')} with fewer than two keywords."
    yield judged(
        "Coherence", "c_v", CAUTION if (scores["c_v"] or 0) < 0.4 else NOTE if few else GOOD, finding
    )
    if "nmi_groups" in scores:
        matches = f"NMI {score(scores, 'nmi_groups')} and ARI {score(scores, 'ari_groups')}"
        yield Check(
            "Known groups", NOTE, f"The archetypes match the given groups with {matches} (1 is exact)."
        )
    if merged := metrics["clustering"]["merged_by_user"]:
        yield Check(
            "Merges", NOTE, f"The analyst made {counted(len(merged), 'archetype')} by merging others."
        )


def _coverage(metrics: Metrics) -> Iterator[Check]:
    corpus = metrics["corpus"]
    cut = {
        "classifier": metrics["belief"].get("truncated_texts"),
        "encoder": metrics["embed"]["truncated_texts"],
    }
    finding = " ".join(
        f"The {model} read only the start of {counted(count, 'distinct text')}."
        for model, count in cut.items()
        if count
    )
    many = max(count or 0 for count in cut.values()) > 0.05 * corpus["distinct_readable_texts"]
    verdict = CAUTION if many else NOTE if finding else GOOD
    yield Check("Long messages", verdict, finding or "Every message was read to its end.")
    unreadable, share = corpus["unreadable_messages"], corpus["unreadable_messages"] / corpus["messages"]
    finding = (
        f"{counted(unreadable, 'message')} ({percent(share)}) had nothing to read, such as a bare link."
        " These are in no archetype or share."
        if unreadable
        else "Every message had something to read."
    )
    if dropped := "; ".join(f"{reason}: {count:,}" for reason, count in corpus["dropped"].items()):
        finding += f" Left out on reading: {dropped}."
    if blank := "; ".join(f"{reason}: {count:,}" for reason, count in corpus.get("left_blank", {}).items()):
        finding += f" Left blank: {blank}."
    yield Check("Unreadable messages", CAUTION if share > 0.1 else NOTE if unreadable else GOOD, finding)


def _shortcuts(metrics: Metrics) -> Iterator[Check]:
    graph = metrics["graph"]
    if sampled := metrics["scores"].get("sampled_texts"):
        finding = (
            f"Silhouettes and AUCs are from a random sample of {sampled:,} texts. Counts and shares use all."
        )
        yield Check("Sampled scores", NOTE, finding)
    if (recall := graph.get("search", {}).get("recall")) is not None:
        finding = (
            f"The search was approximate. On a test sample it found {recall:.1%} of the true neighbours."
        )
        yield Check("Neighbour search", GOOD if recall >= 0.95 else CAUTION, finding)
    if "sampled" in graph:
        share = percent(graph["sampled"]["share_of_pairs"])
        finding = f"Training reads a random {share} of all pairs of texts."
        for sign, kept in graph["sampled"]["share_of_listed_edges"].items():
            finding += f" The {sign} edges are few, so it reads {percent(kept)} of those."
        yield Check("Sampled graph", NOTE, finding)
