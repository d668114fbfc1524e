"""All the settings of a run, by dotted name."""

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from sibe_jax.errors import InputError
from sibe_jax.settings.config_file import ConfigFile
from sibe_jax.settings.sections import (
    LAYERS,
    ClassifierSettings,
    ClusterSettings,
    DeviceSettings,
    EmbedSettings,
    GnnSettings,
    GraphSettings,
    Precision,
    ReportSettings,
    Settings,
)

# The settings that name code, and the names that are built in.
CODE_SETTINGS = {
    "gnn.layer": tuple(LAYERS.values()),
    "gnn.losses": ("recipe",),
    "gnn.optimizer": ("adam",),
    "classifier.optimizer": ("adam",),
}
# A user's own setting goes in the section of the training that it shapes, so that a change reruns that one.
_OPEN_SECTIONS = ("gnn", "classifier")


class Config(Settings, frozen=True, arbitrary_types_allowed=True):
    seed: int = Field(default=0, ge=0, lt=2**32)
    # Of the transformers' matmuls. Of stage 2, only `gnn.tile_precision` and the approximate search round.
    precision: Precision = "auto"
    # A text past `max_length` is cut there, or read whole in windows.
    long_texts: Literal["cut", "whole"] = "cut"
    classifier: ClassifierSettings = ClassifierSettings()
    embed: EmbedSettings = EmbedSettings()
    graph: GraphSettings = GraphSettings()
    gnn: GnnSettings = GnnSettings()
    cluster: ClusterSettings = ClusterSettings()
    report: ReportSettings = ReportSettings()
    devices: DeviceSettings = DeviceSettings()
    # The user's files that these settings came from, the outermost first.
    files: tuple[ConfigFile, ...] = Field(default=(), exclude=True, repr=False)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Config":
        """The settings that `flat` gave, a user's own included. Their config file is not run."""
        plain = cls()
        known = plain.flat()
        return plain.declare({name: x for name, x in values.items() if name not in known}).override(values)

    def flat(self, only_chosen: bool = False) -> dict[str, Any]:
        """Each setting by its dotted name. `only_chosen` leaves out those that nothing has set."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(exclude_unset=only_chosen).items():
            flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
        return flat

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A copy with settings changed by dotted name. Values may be text, as on a command line."""
        known, values = self.flat(), self.model_dump(exclude_unset=True)
        for name, value in changes.items():
            if name not in known:
                similar = difflib.get_close_matches(name, known, 1)
                hint = f"did you mean {similar[0]}?" if similar else "docs/configuration.md lists them."
                raise InputError(f"Unknown setting {name}: {hint}")
            section, _, field = name.rpartition(".")
            (values.setdefault(section, {}) if section else values)[field] = as_setting(name, value)
        try:
            config = self.model_validate(values | {"files": self.files})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name = ".".join(map(str, first["loc"]))
            raise InputError(f"Setting {name} is {first['input']!r}: {first['msg']}.") from None
        config._check_combinations()
        return config

    def declare(self, own: Mapping[str, Any]) -> "Config":
        """A copy with new settings, such as `{"gnn.spread_weight": 0.1}`. Each has its value's type."""
        kind: Any = type(self)
        for name, value in own.items():
            section, _, field = name.partition(".")
            if section not in _OPEN_SECTIONS or not field.isidentifier() or field.startswith("_"):
                raise InputError(f"Name your own setting gnn.NAME or classifier.NAME, not {name}.")
            if name in self.flat() or type(value) not in (bool, int, float, str):
                raise InputError(f"Your own setting {name} needs a new name, and a number, bool or string.")
            its_type: type = type(value)
            kind = _with_field(kind, section, field, its_type)
        return kind.model_validate({**self.model_dump(exclude_unset=True), "files": self.files}).override(own)

    def with_section_of(self, other: "Config", section: str) -> "Config":
        """A copy with all of one section's settings, a user's own included, as `other` has them."""
        values, known = (
            {name: x for name, x in other.flat().items() if name.startswith(f"{section}.")},
            self.flat(),
        )
        return self.declare({name: x for name, x in values.items() if name not in known}).override(values)

    def own_code(self, setting: str) -> Callable | None:
        """The class or function of the config file that a setting such as `gnn.layer` names, if it does.

        One with a parameter called `settings` is given the setting's section there.
        """
        section, name = getattr(self, setting.partition(".")[0]), self.flat()[setting]
        if (file := self._file_with(setting)) is None:
            return None
        found = file.names[name]
        takes_settings = "settings" in inspect.signature(found).parameters
        return functools.partial(found, settings=section) if takes_settings else found

    def own_code_digests(self, section: str) -> dict[str, str]:
        """For each of a section's settings that names the user's code: a digest that changes with it."""
        files = {name: self._file_with(name) for name in CODE_SETTINGS if name.startswith(f"{section}.")}
        return {name: file.digest(self.flat()[name]) for name, file in files.items() if file is not None}

    def check_code(self) -> None:
        """Refuses a layer, list of losses or optimiser that is neither built in nor in the config file."""
        for setting, built_in in CODE_SETTINGS.items():
            name = self.flat()[setting]
            if self._file_with(setting) or _is_built_in(setting, name):
                continue
            if setting.endswith("optimizer"):
                built_in = (*built_in, "one of optax's optimisers")
            raise InputError(
                f"Setting {setting} is {name!r}: use {', '.join(built_in)}, or give as --config a file that"
                " defines or imports that name at its top level."
            )

    def _file_with(self, setting: str) -> ConfigFile | None:
        if not self.files or (name := self.flat()[setting]) in CODE_SETTINGS[setting]:
            return None
        return next((file for file in self.files if callable(file.names.get(name))), None)

    def _check_combinations(self) -> None:
        gnn, cluster = self.gnn, self.cluster
        if cluster.k_min > cluster.k_max:
            raise InputError(f"cluster.k_min ({cluster.k_min}) is above cluster.k_max ({cluster.k_max}).")
        if self.graph.kind == "threshold" and gnn.layer not in ("gcn", "sage", "signed"):
            raise InputError(
                f"gnn.layer={gnn.layer} needs graph.kind=neighbours: the threshold graph is too dense to"
                " list its edges, so it runs only gcn, sage and signed."
            )
        on_features = {
            "gnn.persona_unsigned": gnn.persona_unsigned,
            "gnn.recon_target=similarity": gnn.recon_target == "similarity",
        }
        on_neighbours = {
            **on_features,
            "gnn.orth_kind=neighbours": gnn.orth_kind == "neighbours",
            "cluster.choose_k=graph": cluster.choose_k == "graph",
        }
        for users, needed, present in (
            (on_neighbours, "graph.kind=neighbours", self.graph.kind == "neighbours"),
            (on_features, "gnn.inputs=features", gnn.inputs == "features"),
        ):
            if (names := [name for name, used in users.items() if used]) and not present:
                raise InputError(f"{needed} is needed by {', '.join(names)}: change those settings too.")


def as_setting(setting: str, value: Any) -> Any:
    """Returns the value as it is stored: a class or function by the name that finds it again."""
    if setting not in CODE_SETTINGS or not callable(value):
        return value
    name, package = getattr(value, "__qualname__", ""), str(getattr(value, "__module__", "")).split(".")[0]
    if package in ("sibe_jax", "optax") and name:
        return LAYERS.get(name, name)
    if not name.isidentifier():
        raise InputError(
            f"Setting {setting} can't be a lambda, a partial, an instance or a nested function: give it a"
            " `def` or `class` at the top level of the config file."
        )
    if _is_built_in(setting, name):
        raise InputError(f"Setting {setting} is your own {name}, but that name is built in: rename yours.")
    return name


def _is_built_in(setting: str, name: str) -> bool:
    if name in CODE_SETTINGS[setting] or not setting.endswith("optimizer"):
        return name in CODE_SETTINGS[setting]
    import optax

    return getattr(getattr(optax, name, None), "__module__", "").endswith("alias")


@functools.cache
def _with_field(config: type[Config], section: str, field: str, kind: type) -> type[Config]:
    """Cached, since settings are equal only if their classes are the same."""
    before: Any = config.model_fields[section].annotation
    fields: dict[str, Any] = {field: (kind, kind())}
    after = pydantic.create_model(before.__name__, __base__=before, **fields)
    sections: dict[str, Any] = {section: (after, after())}
    return pydantic.create_model("Config", __base__=config, **sections)
