"""Writes a Telegram Desktop JSON export of a given size, for time and memory runs.

Example: python -m tools.benchmarks.exports --input=scale.jsonl --output=result.json --megabytes=1000

The texts are the input's, numbered once they run out so that they stay distinct. The rest is made up.
"""

import itertools
import json
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sibe_jax.bin._command import Arguments, Command
from sibe_jax.corpus import read_corpus

_FIRST_DATE = 1_575_763_200
_NOT_INCLUDED = "(File not included. Change data exporting settings to download.)"
_EMOJI = ("🔥", "👍🏽", "‼️", "😂😂", "❤️", "🇬🇧")


def _entities(text: str, rng: random.Random) -> list[dict[str, str]]:
    pieces = [("plain", text)]
    if rng.random() < 0.1:
        first, _, rest = text.partition(" ")
        pieces = [("bold", first), ("plain", f" {rest}")]
    if rng.random() < 0.25:
        pieces += [("plain", f" {rng.choice(_EMOJI)}")]
    if rng.random() < 0.15:
        pieces += [("plain", "\n\n"), ("link", f"https://news.example/{rng.getrandbits(48):x}")]
    if rng.random() < 0.05:
        pieces += [("plain", "\nJoin "), ("mention", f"@channel{rng.randrange(100)}")]
    return [{"type": kind, "text": piece} for kind, piece in pieces]


def messages(texts: Sequence[str], seed: int = 0) -> Iterator[dict[str, Any]]:
    """An endless busy group: talk, replies, forwards, photos, reactions and joins."""
    rng = random.Random(seed)
    for number in itertools.count(1):
        seconds, user = _FIRST_DATE + 60 * number, rng.randrange(10**9, 10**9 + 5000)
        date = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
        message: dict[str, Any] = {"id": number, "type": "message", "date": date}
        message["date_unixtime"] = str(seconds)
        if rng.random() < 0.03:
            message |= {"type": "service", "actor": f"Member {user}", "actor_id": f"user{user}"}
            yield message | {"action": "join_group_by_link", "text": "", "text_entities": []}
            continue
        message |= {"from": f"Member {user}", "from_id": f"user{user}"}
        if rng.random() < 0.3:
            message["reply_to_message_id"] = rng.randrange(number)
        elif rng.random() < 0.2:
            message["forwarded_from"] = f"Channel {rng.randrange(100)}"
        lap, place = divmod(number, len(texts))
        entities = _entities(texts[place] + (f" {lap}" if lap else ""), rng)
        if rng.random() < 0.15:
            message |= {"photo": _NOT_INCLUDED, "photo_file_size": 81_234, "width": 1280, "height": 720}
            entities = entities if rng.random() < 0.5 else []
        pieces = [piece["text"] if piece["type"] == "plain" else piece for piece in entities]
        is_plain = all(piece["type"] == "plain" for piece in entities)
        message["text"] = "".join(piece["text"] for piece in entities) if is_plain else pieces
        message["text_entities"] = entities
        if rng.random() < 0.1:
            recent = [{"from": "Member 1", "from_id": "user1", "date": date}]
            message["reactions"] = [{"type": "emoji", "count": 3, "emoji": "👍", "recent": recent}]
        yield message


def write_export(path: Path, texts: Sequence[str], size: int) -> int:
    """One chat of at least `size` bytes, laid out as the exporter does it. Returns its count of messages."""
    with path.open("wb") as file:
        file.write(b'{\n "name": "Town",\n "type": "public_supergroup",\n "id": 1234,\n "messages": [\n')
        for message in messages(texts):
            lines = json.dumps(message, indent=1, ensure_ascii=False)
            file.write(("  " + lines.replace("\n", "\n  ")).encode())
            if file.tell() >= size:
                break
            file.write(b",\n")
        file.write(b"\n ]\n}")
    return message["id"]


def _act(flags: Arguments) -> str:
    texts = read_corpus(flags.inputs).table["text"].to_pylist()
    count = write_export(Path(flags.output), texts, flags.number("megabytes", 1000) * 10**6)
    return f"Wrote {count} messages to {flags.output}"


COMMAND = Command(
    __doc__,
    _act,
    ["input", "output"],
    own_help={"output": "The JSON file to write.", "megabytes": "Its size; 1000 by default."},
)

if __name__ == "__main__":
    COMMAND.main()
