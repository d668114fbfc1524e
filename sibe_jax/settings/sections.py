"""Every setting, with its range. The values here are the `paper` recipe; configs/ departs from them."""

from typing import Any, Literal

import pydantic
from pydantic import Field

SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The usual values for adapters, which need a higher rate than whole weights do.
LORA: dict[str, Any] = {"classifier.lora_rank": 8, "classifier.learning_rate": 3e-4}
# On a CPU, and on an accelerator.
_EXACT_UP_TO = {"threshold": (50_000, 600_000), "neighbours": (100_000, 3_000_000)}
# Each built-in layer's name as a setting, by that of its class.
LAYERS = {"GCN": "gcn", "GAT": "gat", "GraphSAGE": "sage", "SignedGCN": "signed"}
Precision = Literal["auto", "bfloat16", "float32"]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Frozen, so that settings can key a cache or a compiled program."""


class ClassifierSettings(Settings, frozen=True):
    model: str = "FacebookAI/roberta-large"
    max_length: int = Field(default=512, ge=3)
    epochs: int = Field(default=3, ge=1)
    learning_rate: float = Field(default=2e-5, gt=0)
    batch_size: int = Field(default=16, ge=1)
    clip_norm: float = Field(default=1.0, gt=0)
    validation_share: float = Field(default=0.2, gt=0, lt=1)
    # Of the steps, over which the rate rises from zero.
    warmup_share: float = Field(default=0.0, ge=0, lt=1)
    # Each layer below the head learns at this share of the rate of the one above.
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    balance_classes: bool = False
    # Deals each epoch's texts so that all batches have about as many tokens, which saves padding.
    even_batches: bool = False
    # The last epoch ends on the mean of the weights over this last share of all steps.
    average_share: float = Field(default=0.0, ge=0, le=1)
    keep_best: bool = False
    calibrate: bool = False
    # Each batch gains this share of its size in shipped everyday messages, labelled "other".
    everyday_share: float = Field(default=0.0, ge=0, le=1)
    # 0 trains every weight.
    lora_rank: int = Field(default=0, ge=0, le=1024)
    # "adam" is PyTorch's. Any other name is optax's, or that of a function in the config file.
    optimizer: str = "adam"


class EmbedSettings(Settings, frozen=True):
    # "classifier" takes the classifier's own vectors.
    model: str = "classifier"
    max_length: int = Field(default=512, ge=3)
    # As the model's sentence-transformers files say, or the last layer's mean whatever they say.
    pooling: Literal["declared", "mean"] = "declared"
    # Goes before every text, in place of any that the model declares. E5 needs "query: ".
    prefix: str = ""
    # Scales the encoder's vectors to length 1 before the seven features join them.
    unit_length: bool = False
    feature_weight: float = Field(default=1.0, ge=0)
    # Hugging Face classifiers; empty for the shipped heads.
    sentiment_model: str = ""
    emotion_model: str = ""
    # The shipped heads read this model's vectors: change it only to a copy of it.
    heads_encoder: str = SENTENCE_ENCODER


class GraphSettings(Settings, frozen=True):
    kind: Literal["threshold", "neighbours"] = "threshold"
    min_similarity: float = Field(default=0.5, ge=-1, lt=1)
    # The thresholds lie this many standard deviations from the mean, which is taken over `statistics`.
    spread: float = Field(default=0.5, ge=0)
    statistics: Literal["all_pairs", "above_min"] = "all_pairs"
    # For each sign.
    neighbours: int = Field(default=20, ge=1, le=200)
    # A neighbour's weight falls by a factor of e for each such drop in cosine.
    temperature: float = Field(default=0.09, gt=0)
    # Past this many texts the graph is sampled or its search approximate. 0 suits the hardware.
    exact_up_to: int = Field(default=0, ge=0)
    # In a sampled threshold graph, each text meets about this many of each label.
    partners: int = Field(default=1024, ge=32)
    # The least share of the true neighbours that an approximate search must find.
    recall: float = Field(default=0.95, gt=0, le=1)
    # Of those samples. It is not the run's seed, so that a sweep's seeds share one graph.
    seed: int = Field(default=0, ge=0, lt=2**32)

    def is_exact(self, nodes: int, accelerated: bool) -> bool:
        return nodes <= (self.exact_up_to or _EXACT_UP_TO[self.kind][accelerated])


class GnnSettings(Settings, frozen=True):
    # Each of these three may also name a class or function in the config file.
    layer: str = "gcn"
    losses: str = "recipe"
    optimizer: str = "adam"
    depth: int = Field(default=1, ge=1, le=16)
    inputs: Literal["table", "features"] = "table"
    input_size: int = Field(default=64, ge=1)
    hidden_size: int = Field(default=64, ge=1)
    belief_size: int = Field(default=16, ge=1)
    persona_size: int = Field(default=32, ge=2)
    weighted: bool = False
    # The persona pass pools both signs' neighbours, so a message's own label can't reach it.
    persona_unsigned: bool = False
    persona_skip: bool = False
    recon_target: Literal["signs", "similarity"] = "signs"
    smoothing_hops: int = Field(default=3, ge=0)
    sign_space: Literal["persona", "belief"] = "persona"
    orth_kind: Literal["covariance", "neighbours"] = "covariance"
    # The nearest of each sign's neighbours, which the losses read.
    loss_neighbours: int = Field(default=8, ge=1)
    # Of the threshold graph's matmuls.
    tile_precision: Literal["float32", "bfloat16"] = "float32"
    recon_weight: float = Field(default=1.0, ge=0)
    sign_weight: float = Field(default=1.0, ge=0)
    belief_weight: float = Field(default=1.0, ge=0)
    orth_weight: float = Field(default=1.0, ge=0)
    margin: float = Field(default=1.0, ge=0)
    epochs: int = Field(default=200, ge=0)
    learning_rate: float = Field(default=1e-3, gt=0)
    linear_decay: bool = False
    weight_decay: float = Field(default=1e-5, ge=0)


class ClusterSettings(Settings, frozen=True):
    pca_variance: float = Field(default=0.6, gt=0, le=1)
    k_min: int = Field(default=2, ge=2)
    k_max: int = Field(default=20, ge=2, le=200)
    choose_k: Literal["silhouette", "graph"] = "silhouette"
    # Moves each message to its nearest centroid between Ward's last merges.
    refine: bool = False
    # Archetypes merge above this cosine; 1 merges none.
    merge_threshold: float = Field(default=0.8, ge=-1, le=1)
    keywords: int = Field(default=10, ge=2)


class ReportSettings(Settings, frozen=True):
    text: bool = True
    # In keywords, names, examples and the coders' sheet.
    show_slurs: bool = False
    # For each archetype, on each side of the belief divide.
    examples: int = Field(default=3, ge=0, le=50)
    # A LIWC-style .dic file; empty for the shipped lexicon.
    lexicon: str = ""
    # Empty for UTF-8.
    lexicon_encoding: str = ""


class DeviceSettings(Settings, frozen=True):
    """How the work is laid out. None of these changes what a stage computes, so none reruns one."""

    shard_weights: bool = False
    rematerialise: bool = False
    # Parts that each training batch is taken in.
    accumulate: int = Field(default=1, ge=1)
    checkpoint_seconds: float = Field(default=120, ge=0)
    # 0 is the memory that the machine has.
    memory_gib: float = Field(default=0, ge=0)
