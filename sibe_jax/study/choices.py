"""How a command's settings follow from its flags and from those that the workdir remembers."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sibe_jax.errors import InputError
from sibe_jax.parallel.progress import log
from sibe_jax.settings import RECIPES, Config, as_setting, load_config
from sibe_jax.study.config_files import may_load, named_by_user

Values = dict[str, Any]
# A recipe's name chooses stage 2, so these stay as they were unless it sets them itself.
_OUTSIDE_STAGE_2 = ("seed", "precision", "long_texts", "devices.")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a command says of settings: `--config`, each `--config.NAME`, `--reset` and `--rerun`."""

    name: str | None = None
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    reset: bool = False
    rerun: tuple[str, ...] = ()

    def load(self) -> Config:
        """The settings where there is no workdir to go on from."""
        config = load_config(self.name or "default", self.changes)
        config.check_code()
        return config


@dataclasses.dataclass(frozen=True)
class Choices:
    """A workdir keeps these and not just their outcome, so that it follows edits to the recipe."""

    # A recipe's name, or a config file's full path.
    recipe: str
    # The changes given to the command that began the study, and those given since.
    first: Values
    later: Values = dataclasses.field(default_factory=dict)

    @classmethod
    def beginning(cls, recipe: Recipe, before: Config | None = None) -> "Choices":
        """For a command that starts afresh, in a workdir whose settings were `before`."""
        name = named_by_user(recipe.name or "default")
        return cls(name, _carried(name, before, ("report.",)) | _absolute(recipe.changes))

    @classmethod
    def giving(cls, config: Config) -> "Choices":
        """For settings whose recipe is not known, or is not to be run: changes to the nearest of ours."""
        options = [cls(name, differences(config, load_config(name))) for name in RECIPES]
        return min(options, key=lambda choices: len(choices.first))

    def followed_by(self, recipe: Recipe, before: Config) -> "Choices":
        """For a command that goes on from these choices, which gave the settings `before`."""
        name = self.recipe if recipe.name is None else named_by_user(recipe.name)
        first, later = self.first, self.later
        if recipe.name is not None:
            was_chosen = {*first, *later} if name == self.recipe else set(before.flat())
            carried = _carried(name, before, _OUTSIDE_STAGE_2)
            first = {setting: x for setting, x in carried.items() if setting in was_chosen}
        if recipe.name is not None or recipe.reset:
            # No command may put message text back into a report that was made without it.
            later = _carried(name, before, ("report.",))
        return Choices(name, first, later | _absolute(recipe.changes))

    def config(self, asked: Mapping[str, Any], before: Config | None, own_vectors: bool = False) -> Config:
        """The settings that these choices give now. `asked` are this command's own changes.

        A user's `own_vectors` are taken as they are, unless a change asks for the discourse features too.
        """
        if before is not None and not may_load(self.recipe):
            log.warning(
                "%s is gone, or you have never given it as --config, so its last settings are used",
                self.recipe,
            )
            return before.override(self.later | dict(asked))
        plain, changes = load_config(self.recipe), self.first | self.later
        if own_vectors:
            changes.setdefault("embed.feature_weight", 0.0)
        for name in sorted(changes.keys() - plain.flat().keys() - asked.keys()):
            log.warning("%s has no setting %s any more, so its value is dropped", self.recipe, name)
            del changes[name]
        config = plain.override(changes)
        _log_differences(config, plain, Path(self.recipe).name, self.later.keys() - asked.keys())
        return config


def with_trained_classifier(config: Config, trained: Config, asked: Mapping[str, Any]) -> Config:
    """Returns `config` with the settings that the workdir's classifier was trained with."""
    config = config.with_section_of(trained, "classifier")
    if config.override(asked).classifier != trained.classifier:
        raise InputError(
            "This command doesn't train the classifier: change its settings with `sibe finetune`."
        )
    return config


def differences(config: Config, other: Config) -> Values:
    """The settings of `config` that are not as in `other`."""
    theirs = other.flat()
    return {name: x for name, x in config.flat().items() if theirs.get(name) != x}


def listed(values: Values) -> str:
    return ", ".join(f"{name}={x}" for name, x in values.items())


def _log_differences(config: Config, plain: Config, recipe: str, earlier: set[str]) -> None:
    changed = differences(config, plain)
    if changed:
        log.info("Settings that differ from %s: %s", recipe, listed(changed))
    if stuck := [name for name in changed if name in earlier and not name.startswith("report.")]:
        log.info("Kept from earlier commands: %s. Add --reset to go without them.", ", ".join(stuck))


def _carried(recipe: str, before: Config | None, prefixes: tuple[str, ...]) -> Values:
    """The earlier values of these settings, wherever the recipe doesn't set them itself."""
    if before is None:
        return {}
    chosen = load_config(recipe).flat(only_chosen=True) if may_load(recipe) else {}
    earlier = differences(before, Config())
    return {name: x for name, x in earlier.items() if name.startswith(prefixes) and name not in chosen}


def _absolute(changes: Mapping[str, Any]) -> Values:
    """A later command may start from another folder."""
    lexicon = changes.get("report.lexicon")
    plain = {name: as_setting(name, x) for name, x in changes.items()}
    return plain | ({"report.lexicon": str(Path(lexicon).absolute())} if lexicon else {})
