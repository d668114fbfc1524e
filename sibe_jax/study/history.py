"""The studies that a workdir has finished, and the one that is its own now."""

import time
from typing import Any

from sibe_jax.parallel.writer import on_writer
from sibe_jax.store.disk import key_of
from sibe_jax.store.workdir import Workdir
from sibe_jax.study.study import State

_CURRENT, _FINISHED = "run", "studies/"
# What is made from the archetypes, in seconds or minutes. The rest is what a study is known by.
DERIVED = ("learned", "cluster", "prevalence", "words", "profiles", "metrics", "report")


def current(workdir: Workdir) -> State | None:
    record = workdir.read(_CURRENT)
    return None if record is None else State.from_record(record)


def study_id(state: State) -> str:
    return key_of([state.results.get(name) for name in ("ingest", "beliefs", "train", "cut")])[:8]


def finished(workdir: Workdir) -> dict[str, tuple[State, float]]:
    """Each study and when it was last used, by its id, the oldest first."""
    records: list[Any] = [workdir.read(name) for name in workdir.record_names(_FINISHED)]
    states = [(State.from_record(record), record["used"]) for record in records]
    return {study_id(state): (state, used) for state, used in sorted(states, key=lambda pair: pair[1])}


def save(workdir: Workdir, state: State) -> None:
    """Makes a study the workdir's own. A finished one can be gone back to later."""
    name = _FINISHED + study_id(state)
    earlier = workdir.read(name) if state.is_finished else None
    if state.is_finished:
        workdir.write(name, state.to_record() | {"used": time.time()})
    workdir.write(_CURRENT, state.to_record())
    if earlier is not None:
        on_writer(lambda: _drop_outdated(workdir, State.from_record(earlier), state))


def forget(workdir: Workdir, finished_id: str) -> None:
    (workdir / f"stages/{_FINISHED}{finished_id}.json").unlink()


def _drop_outdated(workdir: Workdir, before: State, now: State) -> None:
    """Or each new name for an archetype would leave a copy of every table behind."""
    outdated = {before.results[name] for name in DERIVED if name in before.results} - set(
        now.results.values()
    )
    for state, _ in finished(workdir).values() if outdated else ():
        outdated -= set(state.results.values())
    for result_id in outdated:
        workdir.results.delete(result_id)
