"""One chat endpoint, through OpenAI's client. Text and keys go to the named address and nowhere else."""

import dataclasses
import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from sibe_jax.analysis.labelling.answers import Answer
from sibe_jax.analysis.labelling.prompt import Turn
from sibe_jax.errors import InputError

RETRIES, TIMEOUT_SECONDS = 4, 120.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PLAIN_HEADERS = ("Accept", "Content-Type", "User-Agent")


class Rejected(InputError):
    """The server won't take this one request, though it may take others."""


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """Each field is a flag of the same name."""

    endpoint: str
    # The environment variable that holds its key. OPENAI_API_KEY goes unasked only to OpenAI.
    key_variable: str | None = None
    parallel: int = 4
    # Reasoning models spend these before they answer.
    answer_tokens: int = 1024

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.endpoint)
            is_plain = parts.hostname and parts.port != 0 and "@" not in parts.netloc and not parts.query
        except ValueError:
            is_plain = False
        if not is_plain or parts.scheme not in ("http", "https"):
            raise InputError(
                "--endpoint must be an address such as http://localhost:8080/v1, with no password or query."
            )
        if (variable := self._variable()) and not os.environ.get(variable, "").strip():
            # What was given may be the key itself, so it isn't repeated.
            named = "that --key_variable names" if self.key_variable else variable
            raise InputError(f"The environment variable {named} is not set: put the endpoint's key in it.")

    @property
    def is_openai(self) -> bool:
        parts = urlsplit(self.endpoint)
        return (parts.scheme, parts.hostname) == ("https", "api.openai.com")

    def _variable(self) -> str | None:
        return self.key_variable or ("OPENAI_API_KEY" if self.is_openai else None)

    def key(self) -> str | None:
        variable = self._variable()
        return variable and os.environ[variable].strip()


class Chat:
    """A context that holds the connections."""

    def __init__(self, endpoint: Endpoint, model: str) -> None:
        import openai

        self._endpoint, self._model = endpoint, model
        self._options: dict[str, Any] = {"temperature": 0, "max_completion_tokens": endpoint.answer_tokens}
        host = urlsplit(endpoint.endpoint).hostname
        self._client = openai.OpenAI(
            base_url=endpoint.endpoint,
            api_key=endpoint.key() or "none",
            max_retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=host not in _LOOPBACK),
        )

        # The client would otherwise send any server the headers that the environment holds for OpenAI.
        names = () if endpoint.is_openai else self._client.default_headers
        self._headers: dict[str, Any] = {name: openai.omit for name in names if name not in _PLAIN_HEADERS}
        self._headers["Authorization"] = f"Bearer {self._client.api_key}"

    def close(self) -> None:
        self._client.close()

    def ask(self, turns: Sequence[Turn]) -> Answer:
        import openai

        started, options, address = time.perf_counter(), self._options, self._endpoint.endpoint
        create: Any = self._client.chat.completions.create
        try:
            reply = create(model=self._model, messages=turns, extra_headers=self._headers, **options)
            choice = reply.choices[0]
            refusal, text = (
                choice.message and choice.message.refusal,
                choice.message and choice.message.content,
            )
        except openai.APIStatusError as error:
            if error.param == "temperature" and "temperature" in options:
                # Reasoning models take only their own.
                self._options = {name: x for name, x in options.items() if name != "temperature"}
                return self.ask(turns)
            kind = Rejected if error.status_code in (400, 413, 422) else InputError
            raise kind(f"{address} answered {self._without_key(error.message)[:300]}") from None
        except openai.APIConnectionError as error:
            raise InputError(f"{address} gave no answer in {RETRIES + 1} tries: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Rejected(f"{address} answered with something other than a chat completion") from None
        ending = "refusal" if refusal else str(choice.finish_reason)
        return Answer(self._without_key(str(refusal or text or "")), ending, time.perf_counter() - started)

    def _without_key(self, text: str) -> str:
        """Some servers quote the key that they were sent."""
        key = self._endpoint.key() or ""
        return text.replace(key, "[key]") if len(key) > 7 else text
