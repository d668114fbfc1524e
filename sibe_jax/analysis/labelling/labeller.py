"""Asks for many texts' labels, a few at a time, and keeps the answers."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from sibe_jax.analysis.labelling.answers import Answer, Answers, stored_answers
from sibe_jax.analysis.labelling.endpoint import Chat, Endpoint, Rejected
from sibe_jax.analysis.labelling.prompt import MOST_CHARACTERS, Example, conversation, label_in
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log, progress_bar
from sibe_jax.store.disk import key_of

CACHE_NAME = "sibe-answers.sqlite"
LABELLED, REFUSED, UNREADABLE = "labelled", "refused", "unreadable"
# So many failures in a row, or before any label, are the setup's fault: more would only cost money.
_PATIENCE = 30
# Finish reasons. Gemini sends "content_filter: PROHIBITED_CONTENT", or its own name for the filter alone.
_REFUSAL = re.compile("refusal|content_filter|safety|prohibited_content|blocklist|spii|recitation", re.I)
_CUT_SHORT = ("length", "model_length", "max_tokens")


@dataclasses.dataclass(frozen=True)
class Verdict:
    label: int | None
    outcome: str
    answer: Answer


def _is_cut(answer: Answer) -> bool:
    return answer.ending.lower() in _CUT_SHORT


def _verdict(answer: Answer) -> Verdict:
    if _REFUSAL.match(answer.ending):
        return Verdict(None, REFUSED, answer)
    # An answer that was cut short may be the start of any sentence.
    label = None if _is_cut(answer) else label_in(answer.text)
    return Verdict(label, UNREADABLE if label is None else LABELLED, answer)


def outcomes(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.outcome for verdict in verdicts)
    return ", ".join(f"{counts[name]:,} {name}" for name in (LABELLED, REFUSED, UNREADABLE))


def label_texts(
    texts: Sequence[str], endpoint: Endpoint, model: str, examples: Sequence[Example], cache: Path
) -> list[Verdict]:
    """For cleaned texts. Each answer is stored as it arrives, so that a stopped run goes on from there."""
    setup = endpoint.endpoint.rstrip("/"), model
    keys = [key_of(setup, conversation(text, examples)) for text in texts]
    if cut := sum(len(text) > MOST_CHARACTERS for text in texts):
        log.info("%d texts are cut at %d characters", cut, MOST_CHARACTERS)
    with contextlib.ExitStack() as stack:
        stored = stack.enter_context(stored_answers(cache))
        verdicts = {key: _verdict(answer) for key in keys if (answer := stored.get(key))}
        # A higher limit may let these finish.
        verdicts = {key: each for key, each in verdicts.items() if not _is_cut(each.answer)}
        if not _any_label(verdicts):
            # They came from a setup that didn't work, which may have been mended.
            verdicts = {}
        # In the digests' order, so that like texts, which a server may reject alike, aren't sent in a row.
        by_key = dict(sorted(zip(keys, texts, strict=True)))
        places = {key: place for place, key in enumerate(by_key)}
        rejected: set[int] = set()
        waiting = {key: text for key, text in by_key.items() if key not in verdicts}
        log.info("Sending %d texts to %s; %d are answered already", len(waiting), setup[0], len(verdicts))
        chat = stack.enter_context(contextlib.closing(Chat(endpoint, model)))
        running: dict[Future[Answer], str] = {}
        # After Ctrl-C the pool waits for the requests in flight, which are paid for.
        stack.callback(_keep_answered, running, stored)
        pool = stack.enter_context(ThreadPoolExecutor(endpoint.parallel))
        stack.callback(chat.stop_waiting)
        bar = stack.enter_context(progress_bar("Labelling", len(waiting), "text"))
        unsent = iter(waiting.items())
        failure: InputError | None = None
        while True:
            stopping = failure or (len(verdicts) >= _PATIENCE and not _any_label(verdicts))
            for key, text in itertools.islice(unsent, 0 if stopping else endpoint.parallel - len(running)):
                running[pool.submit(chat.ask, conversation(text, examples))] = key
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                try:
                    stored.put(key, answer := future.result())
                    verdicts[key] = _verdict(answer)
                except Rejected as error:
                    # Not stored: the server may take it once it is set up otherwise.
                    verdicts[key] = _verdict(Answer(str(error), "refusal", 0))
                    if not rejected:
                        log.warning("A text counts as refused, since %s", error)
                    rejected.add(place := places[key])
                    if rejected.issuperset(range(place - _PATIENCE + 1, place)):
                        failure = error
                except InputError as error:
                    failure = failure or error
                    chat.stop_waiting()
                bar.update()
    if failure:
        raise InputError(
            f"{str(failure).rstrip('.')}. Answers so far are kept: run the same command to go on."
        )
    if not _any_label(verdicts):
        last = [*verdicts.values()][-1].answer
        advice = "raise --answer_tokens" if _is_cut(last) else "check the endpoint and the model"
        raise InputError(
            f"{model} gave no label ({outcomes([*verdicts.values()])}): {advice}."
            f" The last answer was {last.text[:300]!r}."
        )
    return [verdicts[key] for key in keys]


def _keep_answered(running: dict[Future[Answer], str], stored: Answers) -> None:
    for future, key in running.items():
        if future.done() and not future.exception():
            stored.put(key, future.result())


def _any_label(verdicts: dict[str, Verdict]) -> bool:
    return any(verdict.label is not None for verdict in verdicts.values())
