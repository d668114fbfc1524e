"""The model families, by Hugging Face's `model_type`. None of this needs JAX."""

from sibe_jax.core.encoders.architecture import ACTIVATIONS, Architecture, HubConfig, Unsupported
from sibe_jax.core.encoders.families import bert, deberta, distilbert, llama, modernbert, mpnet, mpt
from sibe_jax.errors import InputError

FAMILIES = {
    "bert": bert.BERT,
    "roberta": bert.ROBERTA,
    "xlm-roberta": bert.XLM_ROBERTA,
    "mpnet": mpnet.MPNET,
    "distilbert": distilbert.DISTILBERT,
    "deberta": deberta.DEBERTA,
    "deberta-v2": deberta.DEBERTA_V2,
    "modernbert": modernbert.MODERNBERT,
    "llama": llama.LLAMA,
    "mpt": mpt.MPT,
}


def model_type_of(config: HubConfig) -> str | None:
    """Early configs, such as gbert's, name only their class."""
    named = (config.get("architectures") or [""])[0].partition("For")[0].removesuffix("Model")
    by_class = next((kind for kind, family in FAMILIES.items() if family.class_prefix == named), None)
    return config.get("model_type", by_class)


def architecture_of(config: HubConfig, name: str) -> Architecture:
    """Reads a Hugging Face config.json, and refuses a model that this code would compute wrongly."""
    if (kind := config.get("model_type")) not in FAMILIES:
        raise InputError(f"Model {name} is of type {kind!r}; the supported types are {', '.join(FAMILIES)}.")
    try:
        if config.get("quantization_config"):
            raise Unsupported("quantised weights")
        architecture = FAMILIES[kind].read(config)
        for activation in (architecture.activation, architecture.head_activation):
            if activation not in (*ACTIVATIONS, None):
                raise Unsupported(f"the activation {activation!r}")
    except KeyError as error:
        raise InputError(f"Model {name} has no {error} in its config.json.") from None
    except Unsupported as feature:
        raise InputError(f"Model {name} uses {feature}, which is not supported.") from None
    return architecture
