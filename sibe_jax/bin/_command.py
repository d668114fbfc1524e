"""The flags that commands share, and how a command reports an error. Imports nothing slow."""

import dataclasses
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from sibe_jax.errors import InputError

if TYPE_CHECKING:
    from sibe_jax.analysis.labelling.endpoint import Endpoint
    from sibe_jax.corpus import ReadOptions
    from sibe_jax.study.choices import Recipe

HELP = {
    "input": "Message files or folders, separated by commas.",
    "workdir": "The folder for results. Finished stages in it are reused.",
    "output": "The CSV file to write.",
    "labelled": "Files of texts and labels, or coded sheets, to fine-tune on, separated by commas.",
    "classifier": "A fine-tuned classifier: a folder, or a name on the Hugging Face hub.",
    "belief_column": "A two-valued column of the input that stands in for the classifier.",
    "group_column": "A column of true groups to score the archetypes against.",
    "text_column": "The column of texts, if it isn't found by itself.",
    "chat_column": "The column of chats' names, likewise.",
    "date_column": "The column of dates, likewise. With no name, dates are left out.",
    "id_column": "The column of messages' ids, likewise.",
    "author_column": "The column of senders' ids or names, likewise. Only arbitrary numbers are kept.",
    "encoding": "The encoding of text files and lexicons that aren't UTF-8, such as cp1252 or utf-16.",
    "labelled_text_column": "The labelled file's column of texts, where it isn't --text_column.",
    "labelled_sheet": "The labelled file's sheet, where it isn't --sheet.",
    "labelled_encoding": "The labelled file's encoding, where it isn't --encoding.",
    "label_column": "The labelled file's column of labels, if it isn't found by itself.",
    "positive_label": "The class name that means conspiratorial.",
    "include_private_chats": "Also read the private chats of a Telegram account export.",
    "date_order": "dmy or mdy, for dates such as 01/02/2024.",
    "sheet": "The sheet to read, in a workbook that has several.",
    "since": "Keep messages from this date on, such as 2021-03-01.",
    "until": "Keep messages up to this date, inclusive.",
    "chats": "Keep only these chats, separated by commas.",
    "embeddings": "A .npy file of your own vectors, a row for each message, in place of the encoder's.",
    "rerun": "Stages to run again although nothing has changed, separated by commas.",
    "reset": "Go without the --config.NAME changes that commands since the last `sibe run` have made.",
    "k": "Cut at this many archetypes, instead of choosing how many.",
    "no_text": "Leave all message text out of the report.",
    "lexicon": "A LIWC-style .dic file for the archetypes' word profiles.",
    "endpoint": "An OpenAI-compatible base address, such as http://localhost:8080/v1. Texts are sent to it.",
    "key_variable": "The environment variable that holds the endpoint's key, if it needs one.",
    "shots": "How many labelled examples a few-shot model sees; 8 by default.",
    "parallel": "How many requests run at once; 4 by default.",
    "answer_tokens": "The most tokens in an answer, reasoning included; 1024 by default.",
    "coordinator": "For a run on several hosts: the first host's ADDRESS:PORT.",
    "hosts": "The number of hosts.",
    "host_id": "This host's number, from 0.",
    "cluster": "slurm, tpu or gke: take the three flags above from that environment.",
    "profile": "A folder for a trace of JAX's work.",
    "config": "default, paper, small, multilingual or FILE.py. Change any setting with --config.NAME=VALUE.",
}
READING = (
    *("text_column", "chat_column", "date_column", "id_column", "author_column", "encoding"),
    *("include_private_chats", "date_order", "sheet", "since", "until", "chats"),
)
LABELLED = ("label_column", "positive_label", "labelled_text_column", "labelled_sheet", "labelled_encoding")
LABELLED_ALONE = ("text_column", "sheet", "encoding", *LABELLED)  # For a command with no --input.
QUERYING = ("endpoint", "key_variable", "shots", "parallel", "answer_tokens")
HOSTS = ("coordinator", "hosts", "host_id", "cluster", "profile")
_SWITCHES = (
    "include_private_chats",
    "no_text",
    "undo",
    "replace",
    "reset",
    "classifiers",
    "random_weights",
    "tuned",
)


def _at_home(value: Any) -> Any:
    """Shells leave the tilde in --flag=~/path alone."""
    return str(Path(value).expanduser()) if isinstance(value, str) and value.startswith("~/") else value


def _paths(text: str) -> list[str]:
    is_one_path = os.path.exists(text)  # noqa: PTH110 (Path.exists raises on a long list)
    return [text] if is_one_path else [path for path in text.split(",") if path]


class Arguments:
    """Parsed flags. One that the command doesn't have reads as None."""

    def __init__(self, values: flags.FlagValues, changes: dict[str, str]) -> None:
        self._values, self._changes = values, changes

    def __getattr__(self, name: str) -> Any:
        return _at_home(self._values[name].value) if name in self._values else None

    @property
    def inputs(self) -> list[str]:
        return _paths(self.input)

    @property
    def labelled_files(self) -> Any:
        """A list, or None where the flag is optional and not given."""
        return None if self.labelled is None else _paths(self.labelled) or [self.labelled]

    @property
    def recipe(self) -> "Recipe":
        from sibe_jax.study.choices import Recipe

        changes: dict[str, Any] = dict(self._changes)
        if "no_text" in self._values and self._values["no_text"].present:
            changes["report.text"] = not self.no_text
        if self.lexicon is not None:
            changes["report.lexicon"] = self.lexicon
        # Beside --input, the flag says nothing of a lexicon that the workdir remembers.
        if "report.lexicon" in changes or (self.encoding and "lexicon" in self._values and not self.input):
            changes.setdefault("report.lexicon_encoding", self.encoding or "")
        if self.k is not None:
            changes |= dict.fromkeys(("cluster.k_min", "cluster.k_max"), self.number("k", 0, least=2))
            changes.setdefault("cluster.merge_threshold", 1)
        rerun = tuple(filter(None, (self.rerun or "").split(",")))
        return Recipe(self.config, changes, bool(self.reset), rerun)

    @property
    def options(self) -> "ReadOptions":
        from sibe_jax.corpus import ReadOptions

        names = [field.name for field in dataclasses.fields(ReadOptions)]
        given = {name: getattr(self, name) for name in names if name in self._values}
        if "input" not in self._values:  # So --text_column can only mean the labelled file's.
            given["labelled_text_column"] = self.labelled_text_column or self.text_column
        return ReadOptions(**given)

    @property
    def server(self) -> "Endpoint":
        from sibe_jax.analysis.labelling.endpoint import Endpoint

        numbers = (self.number(name, getattr(Endpoint, name)) for name in ("parallel", "answer_tokens"))
        return Endpoint(self.endpoint, self.key_variable, *numbers)

    def number(self, name: str, default: int, least: int = 1) -> int:
        text = getattr(self, name)
        if text is not None and not (text.isdecimal() and int(text) >= least):
            raise InputError(f"--{name} must be a whole number of at least {least}, not {text!r}.")
        return default if text is None else int(text)

    def numbers(self, name: str) -> list[int]:
        words = getattr(self, name).replace(",", " ").split()
        if not all(word.isdecimal() for word in words):
            raise InputError(f"--{name} must be whole numbers separated by commas, such as 3,5.")
        return [int(word) for word in words]


@dataclasses.dataclass(frozen=True)
class Command:
    # A description, and an example.
    about: str | None
    action: Callable[[Arguments], str]
    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    # Flags of this command alone, and other wordings of shared ones.
    own_help: dict[str, str] = dataclasses.field(default_factory=dict)

    def main(self, argv: Sequence[str] | None = None) -> None:
        from sibe_jax.parallel import hosts, joining, process, stopping

        argv = sys.argv[1:] if argv is None else argv
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A Windows code page lacks most scripts.
        if {"--help", "-h", "--helpfull"} & set(argv):
            print(self._usage())
            return
        logger = logging.getLogger("sibe_jax")
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        process.keep_freed_memory()
        try:
            given = self._parse(argv)
            joined = joining.connect(given.coordinator, given.hosts, given.host_id, given.cluster)
            with stopping.on_sigterm(), joined:
                logger.setLevel(logging.INFO if hosts.is_writer() else logging.ERROR)
                with process.profiled(given.profile):
                    text = self.action(given)
                if hosts.is_writer():
                    print(text)
        except (InputError, OSError, flags.Error) as error:
            sys.exit(f"error: {' '.join(str(error).split())}")
        except KeyboardInterrupt:
            sys.exit("Interrupted. Finished stages and checkpoints are kept: run the same command to go on.")

    def _help(self) -> dict[str, str]:
        texts = HELP | self.own_help
        return {name: texts[name] for name in (*self.required, *self.optional, *self.own_help)}

    def _usage(self) -> str:
        texts = self._help()
        width = max(map(len, texts))
        lines = [
            f"  --{name:{width}}  {text}{' Required.' * (name in self.required)}"
            for name, text in texts.items()
        ]
        return "\n".join([str(self.about).strip(), "", "Flags:", *lines])

    def _parse(self, argv: Sequence[str]) -> Arguments:
        values = flags.FlagValues()
        overrides = {word[2:].split("=")[0] for word in argv if word.startswith("--config.")}
        overrides = overrides if "config" in self.optional else set()
        for name, text in (self._help() | dict.fromkeys(overrides, "A setting.")).items():
            if name in _SWITCHES:
                flags.DEFINE_bool(name, False, text, flag_values=values)
            else:
                flags.DEFINE_string(name, None, text, flag_values=values)
        if extra := values(["sibe", *argv])[1:]:
            raise InputError(f"Unexpected argument {extra[0]!r}: flags are written --name=value.")
        if missing := [f"--{name}" for name in self.required if not values[name].value]:
            raise InputError(f"Missing {' and '.join(missing)}: see --help.")
        return Arguments(
            values, {name.removeprefix("config."): _at_home(values[name].value) for name in overrides}
        )


def stage_command(stage: str, about: str | None, *own_flags: str) -> Command:
    """The command that runs one stage, after any before it that is out of date."""

    def act(given: Arguments) -> str:
        from sibe_jax.pipeline import commands

        return commands.stage(
            stage, given.workdir, given.recipe, given.classifier, given.positive_label, given.embeddings
        )

    shared = ("config", "reset", "rerun", "embeddings", "classifier", "positive_label")
    return Command(about, act, ["workdir"], [*own_flags, *shared, *HOSTS])
