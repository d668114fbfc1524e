"""One chat endpoint, through OpenAI's client. Text and keys go to the named address and nowhere else."""

import dataclasses
import os
import re
import threading
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from sibe_jax.analysis.labelling import failures
from sibe_jax.analysis.labelling.answers import Answer
from sibe_jax.analysis.labelling.prompt import Turn
from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log

TIMEOUT_SECONDS = 120.0
_WAIT_WORTH_A_WORD, _LONGEST_REASON = 10, 600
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
        # Mistral rejects OpenAI's newer name for the limit, and Ollama ignores it.
        limit = "max_completion_tokens" if endpoint.is_openai else "max_tokens"
        self._options: dict[str, Any] = {"temperature": 0, limit: endpoint.answer_tokens}
        self._stopped, self._answered = threading.Event(), 0
        host = urlsplit(endpoint.endpoint).hostname
        self._client = openai.OpenAI(
            base_url=endpoint.endpoint,
            api_key=endpoint.key() or "none",
            # The client's own retries miss a wait that is given in the error's body.
            max_retries=0,
            timeout=TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=host not in _LOOPBACK),
        )

        # The client would otherwise send any server the headers that the environment holds for OpenAI.
        names = () if endpoint.is_openai else self._client.default_headers
        self._headers: dict[str, Any] = {name: openai.omit for name in names if name not in _PLAIN_HEADERS}
        self._headers["Authorization"] = f"Bearer {self._client.api_key}"

    def close(self) -> None:
        self._client.close()

    def stop_waiting(self) -> None:
        """Makes the requests that are waiting to be retried fail at once."""
        self._stopped.set()

    def ask(self, turns: Sequence[Turn]) -> Answer:
        """Retries what may pass. Raises Rejected for this request's fault, and InputError for the setup's."""
        import openai

        address, retry, answered = self._endpoint.endpoint, 0, self._answered
        while True:
            options = self._options
            try:
                return self._request(turns, options)
            except openai.APIStatusError as error:
                if (mended := _mended(options, error.param, failures.reason_in(error.body))) != options:
                    self._options = mended
                    continue
                status, asked = error.status_code, failures.asked_wait(error.response.headers, error.body)
                spent = failures.is_spent(error.body)
                wait = None if spent else failures.wait_before_retry(retry, status, asked)
                failure = self._failure(status, error.body, asked)
            except openai.APIConnectionError as error:
                status, wait = None, failures.wait_before_retry(retry)
                failure = InputError(f"{address} gave no answer in {retry + 1} tries: {error}")
            if wait is not None and wait >= _WAIT_WORTH_A_WORD:
                log.info("Waiting %.0f s, since %s", wait, failure)
            if wait is None or self._stopped.wait(wait):
                raise failure
            # Under a rate limit, a request may lose its turn to the others many times while the run goes on.
            lost_turn = status == 429 and self._answered > answered
            retry, answered = retry if lost_turn else retry + 1, self._answered

    def _request(self, turns: Sequence[Turn], options: dict[str, Any]) -> Answer:
        started, address, reply = time.perf_counter(), self._endpoint.endpoint, None
        create: Any = self._client.chat.completions.create
        try:
            reply = create(model=self._model, messages=turns, extra_headers=self._headers, **options)
            choice = reply.choices[0]
            refusal = choice.message and choice.message.refusal
            text = refusal or _text_of(choice.message and choice.message.content)
        except AttributeError, LookupError, TypeError, ValueError:
            # OpenRouter sends some errors with status 200.
            reason = self._reason(getattr(reply, "error", None))
            raise Rejected(f"{address} answered with {reason or 'no chat completion'}") from None
        if choice.finish_reason == "error":
            raise Rejected(f"{address} failed while it answered")
        self._answered += 1
        ending = "refusal" if refusal else str(choice.finish_reason)
        return Answer(self._without_key(str(text)), ending, time.perf_counter() - started)

    def _failure(self, status: int, body: Any, asked_wait: float | None) -> InputError:
        message = f"{self._endpoint.endpoint} answered {status}: {self._reason(body)}"
        if failures.is_spent(body):
            message += " (its quota is spent)"
        elif asked_wait and asked_wait >= 1:
            message += f" (it asks for a wait of {asked_wait:,.0f} s)"
        return Rejected(message) if status in (400, 413, 422) else InputError(message)

    def _reason(self, body: Any) -> str:
        return self._without_key(failures.reason_in(body))[:_LONGEST_REASON]

    def _without_key(self, text: str) -> str:
        """Some servers quote the key that they were sent."""
        key = self._endpoint.key() or ""
        return text.replace(key, "[key]") if len(key) > 7 else text


def _mended(options: dict[str, Any], parameter: str | None, reason: str) -> dict[str, Any]:
    """Less what the server objects to. OpenAI's reasoning models do so, through Azure and gateways too."""
    options = dict(options)
    if parameter == "temperature" or re.search("['`]temperature['`]", reason):
        options.pop("temperature", None)
    if "max_tokens" in options and "max_completion_tokens" in reason:
        options["max_completion_tokens"] = options.pop("max_tokens")
    return options


def _text_of(content: Any) -> str:
    """Mistral's reasoning models give a list of parts, of which some are thoughts."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return str(content or "")
