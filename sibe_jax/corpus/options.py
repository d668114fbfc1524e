"""What a user can say about their files. Each field is a flag of the same name."""

from dataclasses import dataclass

from sibe_jax.corpus.dates import UNDATED, span
from sibe_jax.corpus.files import check_encoding
from sibe_jax.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    text_column: str | None = None
    label_column: str | None = None
    positive_label: str | None = None
    belief_column: str | None = None
    group_column: str | None = None
    include_private_chats: bool = False
    date_order: str | None = None  # "dmy" or "mdy", for dates such as 01/02/2024.
    sheet: str | None = None  # For a workbook with messages on several sheets.
    since: str | None = None
    until: str | None = None  # With the whole of its day, month or year.
    chats: str | None = None  # Names, separated by commas.
    # Each is found by its usual names if None. An empty name says that there is no such column.
    chat_column: str | None = None
    date_column: str | None = None
    id_column: str | None = None
    author_column: str | None = None
    encoding: str | None = None  # Any that Python knows. None is UTF-8.
    # For the labelled file, where it differs from the input.
    labelled_text_column: str | None = None
    labelled_sheet: str | None = None
    labelled_encoding: str | None = None

    def __post_init__(self) -> None:
        for flag in ("encoding", "labelled_encoding"):
            check_encoding(getattr(self, flag), f"--{flag}")
        if self.belief_column == "":
            raise InputError("--belief_column is empty: name a column, or leave the flag out.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date_order is {self.date_order!r}; use dmy or mdy.")
        first, last = self.period()
        if first > last:
            raise InputError(f"--since={self.since} is after --until={self.until}; swap them.")

    def period(self) -> tuple[int, int]:
        """The first and last time to keep."""
        return (
            span("--since", self.since, self.date_order)[0] if self.since else UNDATED,
            span("--until", self.until, self.date_order)[1] if self.until else ~UNDATED,
        )


DEFAULT_OPTIONS = ReadOptions()
