"""The clustering methods of the paper's Table 3, each from its own library."""

import dataclasses
import importlib.util
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int
from sklearn.cluster import HDBSCAN, KMeans, SpectralClustering
from sklearn.mixture import GaussianMixture

from sibe_jax.core.archetypes.hierarchy import Hierarchy, Labels
from sibe_jax.core.archetypes.partition import find_archetypes
from sibe_jax.core.vectors import renumber
from sibe_jax.settings import ClusterSettings, Config

Points = Float[np.ndarray, "texts width"]
# BERTopic's default, and so HDBSCAN's here.
_SMALLEST_CLUSTER = 10


@dataclasses.dataclass(frozen=True)
class Clustering:
    method: str
    # Of the sampled texts; -1 is an outlier. None if the method couldn't run, and `note` says why.
    labels: Labels | None
    note: str = ""
    own_keywords: list[list[str]] | None = None


def baselines(
    points: Points, texts: Sequence[str], sample: Int[np.ndarray, " sampled"], k: int, config: Config
) -> Iterator[Clustering]:
    """Ward and k-means fit every text, and the others the `sample`. Those that need a k are given `k`."""
    seed, sampled, k = config.seed, points[sample], max(k, 2)
    ward = plain_ward(points, config)
    assert ward.labels is not None
    yield _clustering(ward.method, ward.labels[sample], ward.note)
    neighbours = min(15, len(sample) - 1)
    estimators = {
        "k-means": KMeans(k, n_init=4, random_state=seed),
        # A full covariance in hundreds of dimensions has more parameters than a cluster has texts.
        "Gaussian mixture": GaussianMixture(
            k, covariance_type="full" if points.shape[1] <= 64 else "diag", random_state=seed
        ),
        "spectral": SpectralClustering(
            k, affinity="nearest_neighbors", n_neighbors=neighbours, random_state=seed
        ),
        "HDBSCAN": HDBSCAN(_SMALLEST_CLUSTER, algorithm="brute", copy=True),
    }
    for method, estimator in estimators.items():
        with warnings.catch_warnings():
            # About collapsed or disconnected points, which the scores show anyway.
            warnings.simplefilter("ignore")
            scales = method == "k-means"
            labels = estimator.fit_predict((points if scales else sampled).astype(np.float64))
        yield _clustering(method, labels[sample] if scales else labels)
    yield from bertopic(sampled, [texts[i] for i in sample], k, config)


def plain_ward(points: Points, config: Config) -> Clustering:
    k_range = config.cluster.model_dump(include={"k_min", "k_max"})
    settings = ClusterSettings(pca_variance=1, merge_threshold=1, **k_range)
    labels = find_archetypes(points, Hierarchy(points, 1, config.seed), settings, None).labels
    return Clustering("Ward", labels, "k by silhouette")


def bertopic(points: Points, texts: list[str], k: int, config: Config) -> Iterator[Clustering]:
    """At its defaults, with stop words removed as its documentation advises; then reduced to `k` topics."""
    if importlib.util.find_spec("bertopic") is None:
        yield Clustering("BERTopic", None, "not installed: add the bertopic extra")
        return
    from bertopic import BERTopic
    from sklearn.feature_extraction.text import CountVectorizer
    from umap import UMAP

    model = BERTopic(
        # Any other language keeps non-English letters in keywords.
        language="multilingual",
        top_n_words=config.cluster.keywords,
        umap_model=UMAP(
            15,
            5,
            metric="cosine",
            min_dist=0.0,
            random_state=config.seed,
            n_jobs=1,
            compatibility_layout=True,
        ),
        vectorizer_model=CountVectorizer(stop_words="english"),
    )

    def result(method: str) -> Clustering:
        labels = np.array(model.topics_)
        keywords = [[word for word, _ in model.get_topic(topic)] for topic in range(labels.max() + 1)]
        return dataclasses.replace(_clustering(method, labels), own_keywords=keywords)

    try:
        model.fit(texts, points)
    except ValueError as error:
        yield Clustering("BERTopic", None, f"failed: {error}")
        return
    yield result("BERTopic")
    # Its count includes the outliers' topic.
    model.reduce_topics(texts, k + (-1 in model.topics_))
    yield result("BERTopic at k")


def _clustering(method: str, labels: Labels, note: str = "") -> Clustering:
    if (labels < 0).all():
        return Clustering(method, None, "found only outliers")
    labels = labels.astype(np.int64)
    labels[labels >= 0] = renumber(labels[labels >= 0])
    return Clustering(method, labels, note)
