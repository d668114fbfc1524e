"""Files of hub models, through Hugging Face's cache. The hub is asked only for what the cache lacks."""

import functools
from pathlib import Path

from sibe_jax.errors import InputError

LONGEST_TIMEOUT_SECONDS = 24 * 3600


class CacheMiss(InputError):
    """The hub can't be reached, and the cache lacks a file."""


def snapshot(repository: str, revision: str | None, patterns: list[str], needed: tuple[str, ...]) -> Path:
    """The revision's folder in the cache. `patterns` are fetched only if a `needed` file isn't there."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(repository, file, revision=revision) for file in needed]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        _cap_timeout()
        return Path(str(snapshot_download(repository, revision=revision, allow_patterns=patterns)))
    except Exception as error:  # The hub client's errors share no base class.
        raise _failure(repository, revision, error) from error


@functools.cache
def optional_file(repository: str, commit: str, name: str) -> Path | None:
    """A file that the model may not have. The cache remembers that too."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download, try_to_load_from_cache

    if (cached := try_to_load_from_cache(repository, name, revision=commit)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    _cap_timeout()
    try:
        try:
            return Path(str(hf_hub_download(repository, name, revision=commit)))
        except errors.LocalEntryNotFoundError:
            # Offline. This raises if the cache's listing of the model shows that it has the file.
            snapshot_download(repository, revision=commit, allow_patterns=[name], local_files_only=True)
            return None
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:
        raise _failure(repository, commit, error, f"{name} of model") from error


def _cap_timeout() -> None:
    """Some machines set a timeout of years to mean none, and httpcore2 overflows beyond 24 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT_SECONDS)


def _failure(repository: str, revision: str | None, error: Exception, what: str = "Model") -> InputError:
    from huggingface_hub import constants, errors

    name = f"{what} {repository}@{revision}" if revision else f"{what} {repository}"
    was_answered = isinstance(error.__cause__, errors.HfHubHTTPError)
    if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled) and not was_answered:
        cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub can't be reached"
        return CacheMiss(
            f"{name} is not in the Hugging Face cache ({constants.HF_HUB_CACHE}), and could not be fetched"
            f" offline: {cause}. Run once with a connection, or give the model's folder."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(
            f"Model {repository} has no revision {revision!r}: give a branch, tag or whole commit."
        )
    return InputError(
        f"{name} is not a folder, and could not be fetched from the Hugging Face hub"
        f" ({type(error).__name__}): check its name, and for a gated model run `hf auth login`."
    )
