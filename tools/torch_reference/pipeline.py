"""The work of `sibe run`, from files to archetypes."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from jaxtyping import Float
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split
from torch import Tensor

from sibe_jax.analysis.keywords import tokenize
from sibe_jax.core.features.affect import HEADS_MAX_LENGTH
from sibe_jax.corpus import Labelled, ReadOptions, distinct_texts, read_corpus, read_labelled
from sibe_jax.errors import InputError
from sibe_jax.settings import Config
from tools.torch_reference import clustering, encoding, features, finetuning, gnn, scoring
from tools.torch_reference.graph import build_graph


def run(
    inputs: Sequence[str], labelled: str, workdir: Path, config: Config, options: ReadOptions, tuned: bool
) -> dict[str, Any]:
    """As commonly written, or `tuned`. Returns the scores."""
    if config.embed.sentiment_model or config.embed.emotion_model:
        raise InputError("The reference has only the shipped affect heads: unset the other affect models.")
    if config.classifier.keep_best or config.classifier.lora_rank:
        raise InputError("The reference has neither classifier.keep_best nor LoRA: unset them.")
    torch.manual_seed(config.seed)
    table = read_corpus(inputs, options).table
    distinct = distinct_texts(table["text"].to_pylist())
    epochs = _train_classifier(read_labelled(labelled, options), workdir / "classifier", config, tuned)
    x, probabilities = _embed(distinct.texts, str(workdir / "classifier"), config, tuned)

    beliefs = (probabilities > 0.5).long()
    graph = build_graph(x, beliefs, config.graph, config.gnn.weighted)
    model = gnn.SiBeGNN(gnn.prepare(graph, x, beliefs, config.gnn, dense=tuned))
    # A neighbour graph trains in less time than compiling takes.
    curves = list(gnn.train(model, compiled=tuned and graph.symmetric, fused=tuned))
    belief, persona, common, y, p = (z.detach().cpu().numpy() for z in (*model(), x, beliefs, probabilities))

    labels = clustering.cluster(persona, config.cluster, common, graph.unsigned())
    keywords, scores = scoring.topics(tokenize(distinct.texts), labels, config.cluster.keywords)
    scores |= scoring.partition_scores(labels, persona, common, y)
    for name, points in (("persona", persona), ("input", common), ("belief_space", belief)):
        scores |= scoring.leakage(points, y, name, config.seed)

    unreadable = distinct.index < 0
    for name, column in (("belief_prob", p), ("belief", y), ("archetype", labels)):
        table = table.append_column(name, pa.array(column[distinct.index], mask=unreadable))
    pyarrow.parquet.write_table(table, workdir / "messages.parquet")
    for name, points in (("persona", persona), ("belief", belief)):
        np.save(workdir / f"{name}.npy", points[distinct.index] * ~unreadable[:, None])
    metrics = {"scores": scores, "keywords": keywords, "classifier": epochs, "losses": curves}
    (workdir / "metrics.json").write_text(json.dumps(metrics, indent=2), encoding="utf-8")
    return scores


def _train_classifier(
    labelled: Labelled, folder: Path, config: Config, tuned: bool
) -> list[dict[str, float]]:
    s = config.classifier
    texts, held_texts, labels, held_labels = train_test_split(
        labelled.texts,
        labelled.labels,
        test_size=s.validation_share,
        stratify=labelled.labels,
        random_state=config.seed,
    )
    transformer = encoding.load(s.model, s.max_length, head=True)
    lengths = [len(row) for row in transformer.tokenize(texts)]
    epochs = [
        finetuning.grouped_batches(lengths, s.batch_size)
        if tuned
        else finetuning.shuffled_batches(len(texts), s.batch_size)
        for _ in range(s.epochs)
    ]
    every_batch = [batch for epoch in epochs for batch in epoch]
    steps = finetuning.finetune(transformer, texts, labels, every_batch, s, bfloat16=tuned, fused=tuned)
    history = []
    for batches in epochs:
        loss = torch.stack(list(islice(steps, len(batches)))).mean().item()
        with torch.autocast(encoding.DEVICE.type, torch.bfloat16, enabled=tuned):
            predicted = encoding.encode(transformer, held_texts, sort=tuned)[1].argmax(1).cpu()
        scores = {"accuracy": accuracy_score(held_labels, predicted), "f1": f1_score(held_labels, predicted)}
        history.append({"loss": loss, **scores})
    transformer.model.save_pretrained(folder)
    transformer.tokenizer.save_pretrained(folder)
    return history


def _embed(
    texts: Sequence[str], classifier: str, config: Config, tuned: bool
) -> tuple[Float[Tensor, "texts joined"], Float[Tensor, " texts"]]:
    """The enriched vectors and the probabilities of belief. No model reads the texts twice."""
    s, dtype = config.embed, torch.bfloat16 if tuned else torch.float32
    classifying, affect = (classifier, config.classifier.max_length), (s.heads_encoder, HEADS_MAX_LENGTH)
    embedding = (classifier if s.model == "classifier" else s.model, s.max_length)
    outputs = {
        (name, length): encoding.encode(
            encoding.load(name, length, name == classifier, dtype), texts, sort=tuned
        )
        for name, length in {classifying, embedding, affect}
    }
    x = features.enrich(outputs[embedding][0], features.discourse_features(texts, outputs[affect][0]), s)
    return x, outputs[classifying][1].softmax(1)[:, 1]
