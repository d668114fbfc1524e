"""A stage, and the study that runs it or finds its result."""

import copy
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.settings import Config
from sibe_jax.store.disk import key_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.store.workdir import Workdir
from sibe_jax.study.choices import Choices
from sibe_jax.study.code import code_digest
from sibe_jax.study.costs import Cost, Machine, Size

# Stands for the classifier that `finetune` made, wherever the workdir has moved.
FINETUNED = "<workdir>/classifier"
# The results that are made from a user's files. Only a command that is given those files replaces them.
ROOTS = ("ingest", "vectors", "finetune")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One step of a study. Its result is reused for as long as its key and its code stay the same."""

    name: str
    # All that shapes the result: the digests of the results that it needs, and the settings that it reads.
    key: Callable[["Study"], Any]
    # Writes the stage's files in the folder, and returns its facts.
    build: Callable[["Study", Path], Facts]
    # The modules that it runs: its own, and any that `code_digest` can't find from there.
    # A stage that is too costly to repeat after every edit gives a version instead.
    code: tuple[str, ...] | int
    # Its files and folders that are copied to the top of the workdir.
    outputs: tuple[str, ...] = ()
    cost: Callable[[Size, Config, Machine], Cost] | None = None
    on_all_hosts: bool = False
    # It only writes down what other stages found, so the log leaves it out.
    quiet: bool = False

    def key_in(self, study: "Study") -> str:
        return key_of(self.key(study), self.code if isinstance(self.code, int) else code_digest(self.code))


@dataclasses.dataclass
class State:
    """What a workdir remembers of a study."""

    choices: Choices
    config: Config
    # A model, FINETUNED, or None where a belief column stands in for it.
    classifier: str | None = None
    positive_label: str | None = None
    # The id of each stage's result.
    results: dict[str, str] = dataclasses.field(default_factory=dict)
    # What each model was when it was last used, by its name.
    models: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return "cluster" in self.results

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "State":
        plain = {field.name: record[field.name] for field in dataclasses.fields(cls)}
        plain |= {"choices": Choices(**plain["choices"]), "config": Config.from_flat(plain["config"])}
        return cls(**plain)

    def to_record(self) -> dict[str, Any]:
        return vars(self) | {"choices": dataclasses.asdict(self.choices), "config": self.config.flat()}


class Study:
    """`study[STAGE]` gives that stage's result, after building it and any that it needs."""

    def __init__(self, workdir: Workdir, state: State, before: State | None = None) -> None:
        # `before` is the study that the workdir holds, which stays its own until this one is saved.
        self.workdir, self.before = workdir, before
        self.choices, self.config, self.models = state.choices, state.config, dict(state.models)
        self.classifier, self.positive_label = state.classifier, state.positive_label
        # Results that are taken as they are, whatever has changed since: their ids, by stage.
        self.kept = {name: x for name, x in state.results.items() if name in ROOTS}
        self.found: dict[str, Result] = {}
        self.rerun: set[str] = set()
        # Each is called once, with the name of the first long stage that has to run.
        self.before_long_work: list[Callable[[Study, str], None]] = []

    def __getitem__(self, stage: Stage) -> Result:
        if stage.name in self.kept:
            return self.kept_result(stage.name)
        if stage.name not in self.found:
            self.found[stage.name] = self._get(stage)
        return self.found[stage.name]

    def digests(self, *stages: Stage) -> list[str]:
        return [self[stage].digest for stage in stages]

    def has_result(self, stage: Stage) -> bool:
        return self.workdir.results.find(stage.name, stage.key_in(self)) is not None

    def replace_root(self, stage: Stage) -> Result:
        """Runs one of ROOTS, and makes its result the study's own."""
        result = self._get(stage)
        self.kept[stage.name] = result.id
        self.found = {name: x for name, x in self.found.items() if name in ROOTS} | {stage.name: result}
        return result

    def kept_result(self, name: str) -> Result:
        if name not in self.found:
            if (result := self.workdir.results.with_id(self.kept[name])) is None:
                command = "the command that made it" if name in ROOTS else "`sibe cluster`"
                raise InputError(
                    f"The result of {name} in {self.workdir.address()} is missing or damaged: run {command}"
                    " again."
                )
            self.found[name] = result
        return self.found[name]

    def keep(self, but: Iterable[str]) -> None:
        """Takes the finished study's results as they are, but for those of some stages."""
        if self.before is None or not self.before.is_finished:
            raise InputError(
                f"The archetypes in {self.workdir.address()} are out of date: run `sibe cluster` first."
            )
        self.kept = {name: x for name, x in self.before.results.items() if name not in set(but)}

    def with_config(self, config: Config) -> "Study":
        """The same corpus and classifier under other settings."""
        other = copy.copy(self)
        other.config, other.kept = config, {name: x for name, x in self.kept.items() if name in ROOTS}
        other.found = {name: x for name, x in self.found.items() if name in ROOTS}
        return other

    def partial(self, stage: Stage) -> Path:
        """For the stage's checkpoints."""
        return self.workdir.results.partial(stage.name, stage.key_in(self))

    def curves(self, stage: Stage) -> Path:
        """For the stage's TensorBoard files."""
        return self.workdir / f"tensorboard/{stage.name}/{stage.key_in(self)}"

    def state(self) -> State:
        results = self.kept | {name: result.id for name, result in self.found.items()}
        return State(self.choices, self.config, self.classifier, self.positive_label, results, self.models)

    def _get(self, stage: Stage) -> Result:
        def build(out: Path) -> Facts:
            if stage.cost is not None:
                self.announce(stage.name)
            return stage.build(self, out)

        key, again = stage.key_in(self), stage.name.partition("-")[0] in self.rerun
        return self.workdir.results.get(stage.name, key, build, again, stage.on_all_hosts, stage.quiet)

    def announce(self, stage: str) -> None:
        """Says that a long stage is about to run."""
        while self.before_long_work:
            self.before_long_work.pop(0)(self, stage)
