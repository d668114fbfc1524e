"""Progress on standard error."""

import logging
import sys
import threading

from tqdm import tqdm

from sibe_jax.parallel import hosts

log = logging.getLogger("sibe_jax")
# tqdm's own lock is a semaphore between processes, which Python reports as leaked when a run is stopped.
tqdm.set_lock(threading.RLock())


def progress_bar(description: str, total: int, unit: str, show: bool = True, done: int = 0) -> tqdm:
    """A bar with time left. It appears only for slow work, and writes sparingly to a log file."""
    interval = 0.5 if sys.stderr.isatty() else 20
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=total > 9999,
        delay=1.5,
        mininterval=interval,
        disable=not (show and hosts.is_writer()),
    )


def log_dropped(dropped: dict[str, int], what: str = "") -> None:
    for reason, count in dropped.items():
        log.info("Dropped %d%s: %s", count, what, reason)


def log_columns(columns: dict[str, list[str]], what: str = "Columns") -> None:
    if columns:
        log.info("%s: %s", what, ", ".join(f"{role} = {' or '.join(x)}" for role, x in columns.items()))


def log_reading(columns: dict[str, list[str]], dropped: dict[str, int], left_blank: dict[str, int]) -> None:
    """What a user needs in order to see that their messages were read as they meant."""
    log_columns(columns)
    log_dropped(dropped)
    for reason, count in left_blank.items():
        log.info("Left %d blank: %s", count, reason)
