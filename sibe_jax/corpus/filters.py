"""--since, --until and --chats."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from sibe_jax.corpus.chats import PRIVATE_NAME
from sibe_jax.corpus.dates import UNDATED, Times, day_of
from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Chat, as_name, quoted
from sibe_jax.errors import InputError

Mask = Bool[np.ndarray, " messages"]

_OTHER_CHATS = "messages in chats that --chats leaves out"
_NAMES_SHOWN = 30


class Filters:
    def __init__(self, options: ReadOptions, dropped: Counter[str]) -> None:
        self.options, self.dropped = options, dropped
        self.first, self.last = options.period()
        self.chats = as_name(options.chats)

    def while_reading(self, chats: Sequence[Chat], times: Times) -> Mask:
        """Leaves out what it can at once, so that memory grows only with what is kept."""
        keep = np.ones(len(times), bool)
        if self.options.since or self.options.until:
            self._drop(keep, times == UNDATED, "messages with no date, which --since and --until need")
            self._drop(keep, times < self.first, "messages before --since")
            self._drop(keep, times > self.last, "messages after --until")
        if self.chats:
            self._drop(keep, np.array([not self._may_be_wanted(chat) for chat in chats]), _OTHER_CHATS)
        return keep

    def in_chats(
        self, parts: Sequence[Chat], names: Sequence[str], part: Int[np.ndarray, " messages"]
    ) -> Mask:
        """`names` are the parts' final names. A name that several chats share chooses them all."""
        keep = np.ones(len(part), bool)
        if self.chats:
            known: dict[str, set[str]] = {}
            for each, name in zip(parts, names, strict=True):
                aliases = (name, each.name) if name.startswith(f"{each.name} (") else (name,)
                for alias in aliases:
                    known.setdefault(alias, set()).add(name)
            wanted = self._wanted(known)
            self._drop(keep, np.array([name not in wanted for name in names])[part], _OTHER_CHATS)
        return keep

    def explain_nothing_left(self, parts: Sequence[Chat]) -> None:
        if parts and (self.options.since or self.options.until):
            times = [time for part in parts for time in (part.first, part.last) if time is not None]
            held = f"runs from {day_of(min(times))} to {day_of(max(times))}" if times else "has no dates"
            raise InputError(f"No message passes the filters: the input {held}; change --since or --until.")

    def _drop(self, keep: Mask, unwanted: Mask, reason: str) -> None:
        self.dropped[reason] += int((keep & unwanted).sum())
        keep &= ~unwanted

    def _may_be_wanted(self, chat: Chat) -> bool:
        """An export's chat has its final name only when every file is read."""
        name = PRIVATE_NAME if chat.private else chat.name
        return chat.kind == "export" or name == chat.id or name.casefold() in self.chats.casefold()

    def _wanted(self, known: dict[str, set[str]]) -> set[str]:
        """Names can hold commas, so the longest run of pieces that names a chat is taken."""
        pieces, wanted = self.chats.split(","), set[str]()
        folded: dict[str, set[str]] = {}
        for alias, names in known.items():
            folded.setdefault(alias.casefold(), set()).update(names)
        longest = max((alias.count(",") + 1 for alias in known), default=1)
        while pieces:
            for length in range(min(longest, len(pieces)), 0, -1):
                name = ",".join(pieces[:length]).strip()
                if (found := known.get(name) or folded.get(name.casefold())) or not name:
                    break
            else:
                there = sorted(set().union(*known.values()))
                more = f" and {len(there) - _NAMES_SHOWN} more" * (len(there) > _NAMES_SHOWN)
                listed = ", ".join(map(repr, there[:_NAMES_SHOWN])) or "none"
                raise InputError(f"--chats: no chat is named {quoted(name)}; the input has {listed}{more}.")
            wanted, pieces = wanted | (found or set()), pieces[length:]
        return wanted
