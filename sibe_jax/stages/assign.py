"""Places messages among a finished workdir's archetypes. No message affects another's result."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from sibe_jax.core.archetypes.partition import margins
from sibe_jax.core.classifier.head import Readings
from sibe_jax.core.classifier.labels import labels_of
from sibe_jax.core.encoders.encoder import Encoder
from sibe_jax.core.features.discourse import Encode, discourse_features
from sibe_jax.core.features.enrich import enrich, join
from sibe_jax.core.fit import Fit
from sibe_jax.core.vectors import squared_distances
from sibe_jax.corpus import Corpus
from sibe_jax.errors import InputError
from sibe_jax.settings import load_config
from sibe_jax.stages.beliefs import BELIEFS, fitted_judge, load_familiar
from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.encode import Pass, located_encoder_pass
from sibe_jax.stages.graph import on_graph
from sibe_jax.stages.ingest import corpus_of
from sibe_jax.stages.learned import learned_of, load_beliefs, load_head
from sibe_jax.stages.train import TRAIN, load_persona
from sibe_jax.stages.vectors import open_vectors, own_vectors, vectors_of_texts
from sibe_jax.store.results import Result
from sibe_jax.study import files
from sibe_jax.study.config_files import may_load
from sibe_jax.study.encoders import load_encoder, run_encoder
from sibe_jax.study.files import Index
from sibe_jax.study.indexing import column_beliefs, index_corpus
from sibe_jax.study.judge import Judge, Judged, ready_judge
from sibe_jax.study.models import check_unchanged, locate, located
from sibe_jax.study.study import Study

# What a pass gives for the new texts.
Outputs = Callable[[Pass], Float[np.ndarray, "texts outputs"]]


@dataclasses.dataclass(frozen=True)
class Assigned:
    """One row a message. One with nothing to read has archetype -1, no margin or name, and zeros."""

    # NaN where there is no classifier or belief column to say.
    probabilities: Float[np.ndarray, " messages"]
    familiar: Bool[np.ndarray, " messages"]
    archetypes: Int[np.ndarray, " messages"]
    margins: Float[np.ndarray, " messages"]
    names: list[str | None]
    persona: Float[np.ndarray, "messages persona"]


class Assigner:
    """Loads each model and array when it is first needed, and keeps it for later calls."""

    def __init__(self, study: Study) -> None:
        self._study, self._config, self._classifier = study, study.config, study.classifier
        if self._config.precision == "auto":
            # bfloat16 rounds by a text's place in its batch, which can swap one of its neighbours.
            self._config = self._config.override({"precision": "float32"})
        self.follow_edits(study)
        self._places = {text: place for place, text in enumerate(files.load_texts(corpus_of(study)))}
        self._probabilities, self._persona = np.load(study[BELIEFS] / files.BELIEFS), load_persona(study)
        self._familiar = load_familiar(study)
        self._has_judge = study[BELIEFS].facts["source"] == "classifier"
        self._encoders: dict[Pass, Encoder] = {}

    def follow_edits(self, study: Study) -> None:
        """Reads the archetypes again, after they were renamed, merged or cut anew, and what was learned."""
        self._names = [row["name"] for row in study[CLUSTER].facts["archetypes"]]
        self._partition = files.load_arrays(study[CLUSTER] / files.PARTITION)
        self._learned, self._shown = learned_of(study), load_beliefs(study)

    def __call__(
        self, corpus: Corpus, classify: bool = True, embeddings: str | Path | None = None
    ) -> Assigned:
        """A text that was in the fit gets its own results back.

        Without `classify`, the classifier reads new texts only if their archetypes depend on it.
        `embeddings` is a .npy file of the messages' vectors, for a study that was made from a user's own.
        """
        texts, index = index_corpus(corpus.table)
        given = None if embeddings is None else self._given_vectors(embeddings, corpus, index)
        places = np.array([self._places.get(text, -1) for text in texts], np.int64)
        new, unsigned = np.flatnonzero(places < 0), self._config.gnn.persona_unsigned
        new_nodes = new[new < index.nodes]
        if len(new_nodes):
            self._check_new(has_beliefs=index.beliefs is not None, has_vectors=given is not None)
        beliefs = np.where(places < 0, np.float32("nan"), self._probabilities[places])
        familiar, new_texts = self._familiar[places] & (places >= 0), [texts[i] for i in new]
        outputs = functools.cache(functools.partial(self._outputs, new_texts))
        if index.beliefs is not None:
            beliefs, familiar = column_beliefs(index), np.ones(len(texts), bool)
        elif len(new) and (classify or not unsigned) and self._judge:
            beliefs[new], familiar[new] = self._judge(new_texts, self._by_request(outputs))

        partition, fitted = self._partition, places[: index.nodes]
        labels, margin, persona = (
            partition["labels"][fitted],
            partition["margins"][fitted],
            self._persona[fitted],
        )
        if len(new_nodes):
            # An unsigned persona is the same for either label; one label for all makes that exact.
            signs = labels_of(beliefs[new_nodes]) * (not unsigned)
            plain = outputs(self._encoder_pass)[: len(new_nodes)] if given is None else given[new_nodes]
            vectors = self._embed(new_texts[: len(new_nodes)], outputs, plain)
            persona[new_nodes] = found = self._fit.place(vectors, signs)
            centres, archetype_of = partition["centres"].astype(np.float64), partition["archetype_of"]
            found = found.astype(np.float64)
            labels[new_nodes] = archetype_of[squared_distances(found, centres).argmin(1)]
            margin[new_nodes] = margins(found, centres, labels[new_nodes], archetype_of)
            # Only now, since the graph's signs are from before any learning.
            if classify and index.beliefs is None and self._learned and self._has_judge:
                beliefs[new_nodes], held = self._relabel(
                    self._learned, new_texts, beliefs[new_nodes], plain, outputs
                )
                familiar[new_nodes] |= held
        if index.beliefs is None:
            beliefs[places >= 0], familiar[places >= 0] = (each[places[places >= 0]] for each in self._shown)
        archetypes, names = index.per_message(labels, -1), [*self._names, None]
        return Assigned(
            index.message_beliefs(beliefs, from_column=True),
            familiar[index.text_of],
            archetypes,
            index.per_message(margin, np.nan),
            [names[archetype] for archetype in archetypes],
            index.per_message(persona, 0),
        )

    def _check_new(self, has_beliefs: bool, has_vectors: bool) -> None:
        config = self._config
        if own_vectors(self._study) and not has_vectors:
            raise InputError(
                "This model was fitted to your own vectors: give the new messages' as --embeddings."
            )
        if (config.gnn.inputs, config.graph.kind) != ("features", "neighbours"):
            raise InputError(
                "This model learned a vector for each of its own messages, as the paper does, so it can't"
                " place new ones: fit with --config=default or --config=small."
            )
        if not (has_beliefs or self._has_judge or config.gnn.persona_unsigned):
            raise InputError(
                "This model places a message by its belief too, and has no classifier: give the beliefs."
            )

    def _given_vectors(
        self, path: str | Path, corpus: Corpus, index: Index
    ) -> Float[np.ndarray, "nodes width"]:
        if (fitted := own_vectors(self._study)) is None:
            raise InputError("This model encodes its own texts, so it can't take --embeddings.")
        given, width = open_vectors(path), fitted.facts["width"]
        if given.shape[1] != width:
            raise InputError(
                f"{path} has vectors of length {given.shape[1]}, and this model's are {width} long."
            )
        index = dataclasses.replace(index, rows=corpus.rows)
        return vectors_of_texts(given, path, index, corpus.records, fitted.facts["scale"])

    def _outputs(self, texts: Sequence[str], its_pass: Pass) -> Float[np.ndarray, "texts outputs"]:
        study, config, (model, max_length, (output,), pooling, prefix) = self._study, self._config, its_pass
        if its_pass not in self._encoders:
            check_unchanged(study, model)
            folder, head = locate(study, model), output == "logits"
            self._encoders[its_pass] = load_encoder(folder, max_length, head, config, pooling, prefix)
        label = study.positive_label if model == self._classifier else None
        return getattr(run_encoder(self._encoders[its_pass], texts, [output], config, label), output)

    def _embed(
        self, texts: Sequence[str], outputs: Outputs, plain: Float[np.ndarray, "texts width"]
    ) -> Float[np.ndarray, "texts joined"]:
        """What the embed stage would have made of these cleaned texts, with which `outputs` begin."""
        features = discourse_features(texts, located(self._study).embed, self._by_request(outputs))
        return enrich(join(plain, features, self._config.embed), self._mean)[0]

    def _relabel(
        self,
        learned: Result,
        texts: Sequence[str],
        own: Float[np.ndarray, " nodes"],
        plain: Float[np.ndarray, "nodes width"],
        outputs: Outputs,
    ) -> Judged:
        """What `sibe learn` would have made of the first of these texts, whose classifier gave `own`."""
        (head, region), opinions = load_head(learned), np.empty((len(own), 0))
        for name in learned.facts["starts_from"]:
            opinion = own
            if name == "ready":
                judge = ready_judge(self._study.config, functools.partial(locate, self._study))
                opinion = judge(texts, self._by_request(outputs)).probabilities[: len(own)]
            opinions = np.column_stack([opinions, opinion])
        return Judged(head.probabilities(Readings(texts[: len(own)], plain, opinions)), region.holds(plain))

    def _by_request(self, outputs: Outputs) -> Encode:
        """Asks for vectors by the model's located name, so that a saved model makes them only once."""

        def encode(model: str, max_length: int, output: str) -> Float[np.ndarray, "texts outputs"]:
            name = locate(self._study, model) if output == "vectors" else model
            return outputs(Pass(name, max_length, (output,)))

        return encode

    @functools.cached_property
    def _judge(self) -> Judge | None:
        return fitted_judge(self._study)

    @functools.cached_property
    def _encoder_pass(self) -> Pass:
        return located_encoder_pass(self._study)._replace(outputs=("vectors",))

    @functools.cached_property
    def _mean(self) -> Float[np.ndarray, " joined"]:
        return files.load_array(self._study[EMBED] / files.EMBEDDED, "mean")

    @functools.cached_property
    def _fit(self) -> Fit:
        study, trained = self._study, self._study[TRAIN]
        if layer := trained.facts.get("own_code", {}).get("gnn.layer"):
            _find_layer(study, layer)
        return on_graph(study, weights=files.load_arrays(trained / files.WEIGHTS))


def _find_layer(study: Study, digest: str) -> None:
    """Gives the study the config file whose layer it was trained with."""
    file = study.choices.recipe
    if not study.config.files and may_load(file):
        study.config = study.config.model_copy(update={"files": load_config(file).files})
    if study.config.own_code_digests("gnn").get("gnn.layer") != digest:
        raise InputError(
            f"These archetypes were found with a config file's layer, {study.config.gnn.layer}: give that"
            " file, as it then was, as --config, or run `sibe cluster` to find them anew."
        )
