"""The steps from the `paper` recipe to `default`. Stage 2's are in the order that `sibe ablate` adds them."""

from typing import Any

from sibe_jax.settings import SENTENCE_ENCODER

DEPARTURES: dict[str, dict[str, Any]] = {
    "frozen sentence encoder": {
        "embed.model": SENTENCE_ENCODER,
        "embed.max_length": 256,
        "embed.unit_length": True,
        "embed.feature_weight": 0.1,
    },
    "nearest neighbours": {"graph.kind": "neighbours", "gnn.weighted": True},
    "features as inputs": {"gnn.inputs": "features"},
    "signs train the belief space": {
        "gnn.sign_space": "belief",
        "gnn.sign_weight": 0.2,
        "gnn.belief_weight": 0.2,
    },
    "persona reconstructs similarity": {"gnn.recon_target": "similarity"},
    "persona ignores signs": {"gnn.persona_unsigned": True},
    "skip connection and schedule": {
        "gnn.persona_skip": True,
        "gnn.epochs": 100,
        "gnn.learning_rate": 5e-3,
        "gnn.linear_decay": True,
    },
    "local independence": {"gnn.orth_kind": "neighbours", "gnn.orth_weight": 40.0},
    "refined Ward on all dimensions": {
        "cluster.pca_variance": 1.0,
        "cluster.refine": True,
        "cluster.merge_threshold": 1.0,
        "cluster.k_max": 40,
    },
    "k from the graph": {"cluster.choose_k": "graph"},
}

# The changes to fine-tuning that measurably help (docs/classifiers.md). Sweeps over stage 2 leave them be.
CLASSIFIER_DEPARTURES: dict[str, Any] = {
    "classifier.calibrate": True,
    "classifier.everyday_share": 0.25,
    "classifier.even_batches": True,
}
