"""What an endpoint's error says: why, and when to try again. Each provider puts these in another place."""

import json
import re
from collections.abc import Mapping
from typing import Any

# The seconds before each retry, where the server names none. Limits on rate are mostly by the minute.
_AFTER_A_RATE_LIMIT, _AFTER_A_FAULT = (1.0, 5.0, 15.0, 45.0), (0.5, 1.0, 2.0, 4.0)
RETRIES = len(_AFTER_A_FAULT)
_LONGEST_WAIT = 120.0
_RATE_LIMIT, _PASSING_FAULTS = 429, (408, 409)
_NUMBER = re.compile(r"\d{1,9}(\.\d{1,9})?")
# Gemini's, among the error's details.
_RETRY_DELAY = re.compile(rf'"retryDelay": "({_NUMBER.pattern})s"')
# Gemini's daily quota, and OpenAI's for an account with no credit.
_SPENT_QUOTA = re.compile(r'"quotaId": "[^"]{0,80}PerDay|"insufficient_quota"')


def reason_in(body: Any) -> str:
    """The server's own words. Gemini wraps its error in a list, and Mistral nests a list of faults."""
    if isinstance(body, list):
        return "; ".join(map(reason_in, body))
    if not isinstance(body, dict):
        return " ".join(str(body or "").split())
    if "msg" in body:  # Its "input" would repeat the message that was sent.
        return f"{reason_in(body.get('loc'))}: {body['msg']}".replace("; ", ".")
    inner = next((body[name] for name in ("error", "message", "detail") if body.get(name)), None)
    return reason_in(inner) if inner else json.dumps(body)


def asked_wait(headers: Mapping[str, str], body: Any) -> float | None:
    """The seconds that the server asks for, if it does."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if _NUMBER.fullmatch(value := headers.get(name, "")):
            return float(value) / per_second
    # Gemini rounds its delay down to whole seconds.
    return float(found[1]) + 1 if (found := _RETRY_DELAY.search(json.dumps(body))) else None


def is_spent(body: Any) -> bool:
    """Whether a quota has run out that no short wait restores."""
    return _SPENT_QUOTA.search(json.dumps(body)) is not None


def wait_before_retry(retry: int, status: int | None = None, asked: float | None = None) -> float | None:
    """The seconds before retry number `retry`, from 0, or None to give up. No `status` means no answer."""
    is_passing = status is None or status in (_RATE_LIMIT, *_PASSING_FAULTS) or status >= 500
    if retry >= RETRIES or not is_passing:
        return None
    if asked is not None:
        return asked if asked <= _LONGEST_WAIT else None
    return (_AFTER_A_RATE_LIMIT if status == _RATE_LIMIT else _AFTER_A_FAULT)[retry]
