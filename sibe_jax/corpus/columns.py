"""Which column holds what."""

from collections.abc import Iterable, Sequence
from typing import Any

from sibe_jax.corpus.options import ReadOptions
from sibe_jax.corpus.records import Source, as_text, quoted
from sibe_jax.errors import InputError

# Best first. Beside our own names are those of Telethon, Pushshift, 4CAT and Telepathy.
_USUAL_NAMES = {
    "text": ("text", "message_text", "message", "body", "selftext"),
    "title": ("title",),
    "id": ("message_id", "id"),  # Beside the first, the second is the author's.
    "chat": ("chat", "peer_id", "to_id", "subreddit", "to"),
    "date": ("date_unixtime", "unix_timestamp", "created_utc", "date", "timestamp"),
    "label": ("label",),
}
# Names too common to trust unless the text column shows which tool wrote the file.
_ONLY_BESIDE = {"title": "selftext", "to": "message_text"}


def normal_name(name: Any) -> str:
    return "_".join(as_text(name).casefold().split())


class Columns:
    """Finds the roles text, title, id, chat, date, label, belief and group among a file's column names."""

    def __init__(self, path: Source, options: ReadOptions) -> None:
        self.path = path
        self.chosen = {
            "text": options.text_column,
            "label": options.label_column,
            "belief": options.belief_column,
            "group": options.group_column,
        }
        self.names = _USUAL_NAMES | {role: (normal_name(name),) for role, name in self.chosen.items() if name}
        self.known = {name for names in self.names.values() for name in names}

    def header_score(self, cells: Iterable[Any]) -> int:
        """How many known names a row holds; 0 unless one names the text."""
        names = self.known.intersection(map(normal_name, cells))
        return 0 if names.isdisjoint(self.names["text"]) else len(names)

    def locate(self, header: Sequence[str]) -> dict[str, int]:
        """The position of each role that is present."""
        names = [normal_name(name) for name in header]
        texts = [name for name in self.names["text"] if name in names]
        if len(texts) > 1 and texts[0] != "text":
            raise InputError(
                f"{self.path}: {texts[0]!r} and {texts[1]!r} could both be the text; set --text_column."
            )
        positions = {}
        for role, candidates in self.names.items():
            for name in filter(names.__contains__, candidates):
                if not self.chosen.get(role) and name in _ONLY_BESIDE and texts[:1] != [_ONLY_BESIDE[name]]:
                    continue
                if names.count(name) > 1:
                    raise InputError(f"{self.path}: two columns are named {name!r}; rename one.")
                positions[role] = names.index(name)
                break
        return positions

    def missing(self, role: str, header: Iterable[Any]) -> InputError:
        found = ", ".join([quoted(name) for name in header if as_text(name)][:20]) or "none"
        return InputError(
            f"{self.path}: no column is named {self.chosen[role] or role!r} (found: {found}); "
            f"name the right one with --{role}_column."
        )
