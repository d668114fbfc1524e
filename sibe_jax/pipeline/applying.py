"""Labels new messages with a classifier, or with a finished workdir."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from sibe_jax.archetypes.partition import margins
from sibe_jax.classifier.labels import belief_probabilities, positive_column
from sibe_jax.corpus import ReadOptions, list_files, read_corpus
from sibe_jax.corpus.options import DEFAULT_OPTIONS
from sibe_jax.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.features.discourse import discourse_features
from sibe_jax.features.enrich import enrich, join
from sibe_jax.gnn.model import SiBeGNN
from sibe_jax.gnn.problem import aggregate, input_projection
from sibe_jax.graph.neighbours import neighbour_graph
from sibe_jax.pipeline import files
from sibe_jax.pipeline.checks import check_output
from sibe_jax.pipeline.commands import Paths, Recipe, opened
from sibe_jax.pipeline.encoding import encode
from sibe_jax.pipeline.ingest import column_beliefs, index_corpus
from sibe_jax.pipeline.plan import Pipeline
from sibe_jax.report.tables import write_csv
from sibe_jax.runtime.progress import log
from sibe_jax.runtime.trees import filled
from sibe_jax.settings import Config
from sibe_jax.vectors import squared_distances


def classify(
    classifier: str, inputs: Paths, output: str | Path, recipe: Recipe, options: ReadOptions = DEFAULT_OPTIONS
) -> str:
    config, checkpoint = recipe.load(), find_checkpoint(classifier)
    positive_column(checkpoint, options.positive_label)
    table, texts, index = _read(inputs, Path(output), options)
    probabilities = _probabilities(texts, classifier, options.positive_label, config)
    return _write(Path(output), table, probabilities[index.text_of], {})


def assign(
    workdir: str | Path,
    inputs: Paths,
    output: str | Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    recipe: Recipe | None = None,
) -> str:
    """A text that was in the fit gets its own results back. No message affects another's."""
    with opened(workdir, recipe or Recipe()) as pipeline:
        config, root = pipeline.config, pipeline.workdir.root
        if pipeline.classifier is None and options.belief_column is None:
            raise InputError(f"{workdir} was fitted on a belief column: give --belief_column here too.")
        if pipeline.owns(Path(output)):
            raise InputError(f"--output {output} is one of the workdir's results: choose another name.")
        pipeline.workdir.frozen = True
        pipeline.cluster()
        table, texts, index = _read(inputs, Path(output), options)
        fitted = {text: place for place, text in enumerate(files.load_texts(root))}
        places = np.array([fitted.get(text, -1) for text in texts], np.int64)
        new = np.flatnonzero(places < 0)
        new_nodes = new[new < index.nodes]
        if len(new_nodes) and (config.gnn.inputs, config.graph.kind) != ("features", "neighbours"):
            raise InputError(
                f"{workdir} learned a vector for each of its own messages, as the paper does, so it can't"
                " place new ones: fit with --config=default or --config=small."
            )
        if index.beliefs is None and pipeline.classifier is not None:
            beliefs = np.load(root / files.BELIEFS)[places]
            source = pipeline.locate(pipeline.classifier), pipeline.positive_label
            if len(new):
                beliefs[new] = _probabilities([texts[i] for i in new], *source, config)
        else:
            beliefs = column_beliefs(index)
        partition = files.load_arrays(root / files.PARTITION)
        labels, margin = (partition[name][places[: index.nodes]] for name in ("labels", "margins"))
        if len(new_nodes):
            persona = embed_new(pipeline, [texts[i] for i in new_nodes], files.labels_of(beliefs[new_nodes]))
            labels[new_nodes] = squared_distances(persona, partition["centres"]).argmin(1)
            margin[new_nodes] = margins(persona, partition["centres"], labels[new_nodes])
        probabilities = beliefs[index.text_of] if index.beliefs is None else index.beliefs.astype(np.float32)
        added = {
            "archetype": index.per_message(labels, -1),
            "margin": index.per_message(margin.astype(object), None),
        }
        return _write(Path(output), table, probabilities, added)


def embed_new(
    pipeline: Pipeline, texts: Sequence[str], beliefs: Int[np.ndarray, " texts"]
) -> Float[np.ndarray, "texts persona"]:
    """Persona vectors of cleaned texts, each from its own neighbours among the fitted texts."""
    config, root = pipeline.config, pipeline.workdir.root

    @functools.cache
    def outputs(model: str, max_length: int, output: str) -> np.ndarray:
        return getattr(encode(texts, pipeline.locate(model), max_length, [output], config.precision), output)

    fitted = files.load_arrays(root / files.EMBEDDED)
    encoded = outputs(pipeline.encoder_name, config.embed.max_length, "vectors")
    joined = join(encoded, discourse_features(texts, config.embed, outputs), config.embed)
    x, new = fitted["vectors"], enrich(joined, fitted["mean"])[0]
    graph = neighbour_graph(
        x, files.load_node_labels(root), config.graph, config.gnn.weighted, (new, beliefs)
    )
    projection = input_projection(x, config.gnn.input_size)
    model = filled(SiBeGNN(config.gnn, len(x), config.seed), files.load_arrays(root / files.MODEL))
    return np.asarray(model(aggregate(graph, x @ projection, config.gnn, new @ projection)).persona)


def _read(inputs: Paths, output: Path, options: ReadOptions) -> tuple[pa.Table, list[str], files.Index]:
    check_output(output, list_files(inputs))
    corpus = read_corpus(inputs, options)
    for reason, count in corpus.dropped.items():
        log.info("Dropped %d: %s", count, reason)
    if not len(corpus.table):
        raise InputError("The input has no messages with text.")
    return corpus.table, *index_corpus(corpus.table)


def _probabilities(
    texts: Sequence[str], classifier: str, positive_label: str | None, config: Config
) -> Float[np.ndarray, " texts"]:
    logits = encode(texts, classifier, config.classifier.max_length, ["logits"], config.precision).logits
    return belief_probabilities(logits, positive_column(find_checkpoint(classifier), positive_label))


def _write(
    output: Path, table: pa.Table, probabilities: Float[np.ndarray, " messages"], added: dict[str, np.ndarray]
) -> str:
    columns = {name: table[name].to_pylist() for name in ("id", "text")}
    columns |= {"belief_prob": probabilities, "belief": files.labels_of(probabilities), **added}
    columns["chat"] = table["chat"].to_pylist()
    write_csv(
        output,
        list(columns),
        (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)),
    )
    return f"Wrote {len(table)} messages to {output}"
