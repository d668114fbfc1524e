"""Joins each text's vector with its discourse features, and centres them."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from sibe_jax.core.features.discourse import discourse_features, feature_names
from sibe_jax.core.features.enrich import enrich, join
from sibe_jax.core.vectors import in_parts
from sibe_jax.settings import Config
from sibe_jax.stages.encode import (
    Pass,
    encoded,
    encoder_pass,
    feature_passes,
    load_encoded,
    located_encoder_pass,
)
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.vectors import own_vectors
from sibe_jax.store.results import Facts, Result
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.models import located
from sibe_jax.study.study import Stage, Study

# These count by what they give, so that a model may move.
_MODELS = {"model", "sentiment_model", "emotion_model", "heads_encoder", "pooling", "prefix"}


def load_plain_vectors(study: Study) -> Float[np.ndarray, "nodes width"]:
    """The encoder's or the user's, without the discourse features."""
    return files.load_array(_source(study) / files.ENCODED, "vectors")[: files.node_count(corpus_of(study))]


def _source(study: Study) -> Result:
    return own_vectors(study) or encoded(study, encoder_pass(study))


def _key(study: Study) -> tuple:
    results = _source(study), *(encoded(study, each) for each in feature_passes(study))
    settings = study.config.embed.model_dump(exclude=_MODELS)
    return corpus_of(study).facts["texts_digest"], [result.digest for result in results], settings


def _build(study: Study, out: Path) -> Facts:
    texts, settings = files.load_node_texts(corpus_of(study)), located(study).embed
    plain, names = load_plain_vectors(study), feature_names(settings)
    features = np.empty((len(texts), len(names)), np.float32)
    vectors = np.empty((len(texts), plain.shape[1] + len(names)), np.float32)
    its_pass = None if "vectors" in study.kept else located_encoder_pass(study)

    @functools.cache
    def load(model: str, max_length: int, output: str) -> np.ndarray:
        is_loaded = Pass(model, max_length, (output,)) == its_pass
        return plain if is_loaded else load_encoded(study, model, max_length, output)

    def outputs(rows: slice, *request: Any) -> np.ndarray:
        return load(*request)[rows]

    for rows in in_parts(len(texts)):
        features[rows] = discourse_features(texts[rows], settings, functools.partial(outputs, rows))
        vectors[rows] = join(plain[rows], features[rows], settings)
    mean = vectors.mean(0, dtype=np.float64).astype(np.float32)
    for rows in in_parts(len(texts)):
        vectors[rows] = enrich(vectors[rows], mean)[0]
    files.save_arrays(out / files.EMBEDDED, {"vectors": vectors, "mean": mean, "features": features})
    return {
        "feature_means": dict(zip(names, features.mean(0, dtype=np.float64).tolist(), strict=True)),
        "truncated_texts": _source(study).facts.get("truncated", 0),
    }


def _cost(size: Size, _config: Config, _machine: Machine) -> Cost:
    return Cost("embed", 1 + size.nodes * 30e-6, 2 * size.vector_bytes + size.text_bytes)


EMBED = Stage("embed", _key, _build, code=("stages.embed",), cost=_cost)
