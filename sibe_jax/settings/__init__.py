"""Every setting, the recipes, and users' config files."""

from sibe_jax.settings.config import Config, as_setting
from sibe_jax.settings.recipes import RECIPES, classifier_of, load_config
from sibe_jax.settings.sections import (
    LORA,
    SENTENCE_ENCODER,
    ClassifierSettings,
    ClusterSettings,
    DeviceSettings,
    EmbedSettings,
    GnnSettings,
    GraphSettings,
)

__all__ = [
    "LORA",
    "RECIPES",
    "SENTENCE_ENCODER",
    "ClassifierSettings",
    "ClusterSettings",
    "Config",
    "DeviceSettings",
    "EmbedSettings",
    "GnnSettings",
    "GraphSettings",
    "as_setting",
    "classifier_of",
    "load_config",
]
