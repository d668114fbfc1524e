"""Which stage needs which, and what each depends on. A stage's code is imported only if it has to run."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sibe_jax.classifier.labels import belief_probabilities, positive_column
from sibe_jax.corpus import ReadOptions, list_files, read_labelled
from sibe_jax.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.features import affect
from sibe_jax.pipeline import checks, files
from sibe_jax.runtime.progress import log
from sibe_jax.runtime.workdir import Result, Workdir, file_digest, key_of, write_json
from sibe_jax.settings import Config

# Stands for the classifier that `finetune` left in the workdir, wherever that has moved.
FINETUNED = "<workdir>/classifier"


class Pipeline:
    """Each stage's method first brings the stages before it up to date.

    The corpus and the classifier are the roots: only `ingest` and `finetune` replace them.
    """

    def __init__(self, workdir: Workdir, config: Config) -> None:
        self.workdir, self.config = workdir, config
        stored = workdir.read("run") or {}
        # None where a belief column stands in for it.
        self.classifier: str | None = stored.get("classifier")
        self.positive_label: str | None = stored.get("positive_label")

    def remember(self) -> None:
        """Lets later commands go on with these settings and this classifier."""
        source = {"classifier": self.classifier, "positive_label": self.positive_label}
        self.workdir.write("run", {"config": self.config.flat(), **source})

    def use_classifier(self, name: str | None, positive_label: str | None = None) -> None:
        if name not in (None, FINETUNED):
            positive_column(find_checkpoint(str(name)), positive_label)
            name = str(Path(str(name)).resolve()) if Path(str(name)).is_dir() else name
        self.classifier, self.positive_label = name, positive_label

    def locate(self, model: str) -> str:
        return str(self.workdir / "classifier") if model == FINETUNED else model

    @property
    def encoder_name(self) -> str:
        if self.config.embed.model != "classifier":
            return self.config.embed.model
        return self.classifier or self.config.classifier.model

    def _embedding_passes(self) -> list[tuple[str, int, str]]:
        return [
            (self.encoder_name, self.config.embed.max_length, "vectors"),
            *affect.passes(self.config.embed),
        ]

    def embedding_models(self) -> list[Any]:
        return [self._identity(model) for model, _, _ in self._embedding_passes()]

    def check(self, download: bool = True) -> None:
        for name, outputs in files.OUTPUTS.items():
            if name != "finetune":
                self.workdir.check_free(name, outputs)
        self.workdir.check_free("metrics", ("metrics.json",))
        models = sorted(name for name in {self.classifier, self.encoder_name} if name and name != FINETUNED)
        checks.check_models(models, self.config, download)

    def owns(self, path: Path) -> bool:
        """Whether a stage writes this file."""
        return any(
            path.resolve() == (self.workdir / f).resolve() for each in files.OUTPUTS.values() for f in each
        )

    def ingest(self, paths: Sequence[str | Path], options: ReadOptions, for_fitting: bool) -> Result:
        sources = list_files(paths)
        for path in sources:
            inside = path.resolve().is_relative_to(self.workdir.root.resolve())
            if self.owns(path) or (inside and not any(path.samefile(given) for given in paths)):
                raise InputError(
                    f"The input {path} is in the workdir, among its results: use another workdir."
                )
        names = [(path.parent.name, path.name, file_digest(path)) for path in sources]

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.ingest import write_corpus

            facts = write_corpus(out, paths, options)
            if for_fitting:
                checks.check_corpus(facts, self.config)
                self.check()
            return facts

        result = self._stage("ingest", (names, dataclasses.asdict(options)), build)
        log.info(
            "%(messages)d messages: %(distinct_readable_texts)d distinct texts,"
            " %(unreadable_messages)d with nothing to read",
            result.facts,
        )
        for reason, count in result.facts["dropped"].items():
            log.info("Dropped %d: %s", count, reason)
        return result

    def prepare_finetune(self, path: str | Path, options: ReadOptions) -> Callable[[], Result]:
        """Checks the labelled file and the model now, and returns the long work."""
        labelled, config = read_labelled(path, options), self.config
        checks.check_labelled(path, labelled.labels)
        self.workdir.check_free("finetune", files.OUTPUTS["finetune"])
        model = self._identity(config.classifier.model)
        if Path(config.classifier.model).resolve() == (self.workdir / "classifier").resolve():
            raise InputError("classifier.model is this workdir's own classifier: use another workdir.")
        self.use_classifier(FINETUNED)

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.encoding import write_classifier

            return write_classifier(out, labelled, config)

        def run() -> Result:
            for reason, count in labelled.dropped.items():
                log.info("Dropped %d labelled rows: %s", count, reason)
            data = labelled.texts, labelled.labels.tolist()
            key = data, model, config.classifier.model_dump(), config.precision, config.seed
            return self._stage("finetune", key, build)

        return run

    def corpus(self) -> Result:
        result = self._root("ingest", "has no corpus: run `sibe ingest` or `sibe run` first")
        checks.check_corpus(result.facts, self.config)
        return result

    def encoded(self, model: str, max_length: int, output: str) -> tuple[Path, Result]:
        """One model's pass over the texts. Each is kept, so that a change of recipe repeats none."""
        config, outputs = self.config, [output]
        if model == self.classifier == self.encoder_name and (
            max_length == config.embed.max_length == config.classifier.max_length
        ):
            outputs = ["logits", "vectors"]
        texts = (self.workdir.read("ingest") or {})["digests"][files.TEXTS]
        name = "encode-" + key_of(self._identity(model), max_length, outputs, config.precision)[:8]
        file = f"stages/{name}.npz"

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.encoding import write_encoded

            source = self.locate(model), max_length, outputs, config.precision
            return write_encoded(out / file, files.load_texts(self.workdir.root), *source)

        return self.workdir / file, self.workdir.stage(name, texts, (file,), build)

    def load_encoded(self, model: str, max_length: int, output: str) -> np.ndarray:
        with np.load(self.encoded(model, max_length, output)[0]) as arrays:
            return arrays[output]

    def beliefs(self) -> Result:
        corpus, root, length = self.corpus(), self.workdir.root, self.config.classifier.max_length
        if self.classifier is None and corpus.facts["belief_values"] is None:
            raise InputError(
                f"{root} has no belief labels: run `sibe finetune`, or give --classifier or --belief_column."
            )
        source = self.encoded(self.classifier, length, "logits")[1] if self.classifier else corpus

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.ingest import column_beliefs

            index = files.load_index(root)
            if self.classifier is None:
                probabilities = column_beliefs(index)
            else:
                column = positive_column(find_checkpoint(self.locate(self.classifier)), self.positive_label)
                probabilities = belief_probabilities(
                    self.load_encoded(self.classifier, length, "logits"), column
                )
            np.save(out / files.BELIEFS, probabilities)
            if not np.ptp(files.labels_of(probabilities[: index.nodes])):
                log.warning("Every message has the same belief label, so the graph has no negative edges.")
            if self.classifier is None:
                return {"source": "column", "texts_labelled_both_ways": int((probabilities % 1 > 0).sum())}
            return {"source": "classifier", "truncated_texts": source.facts["truncated"]}

        return self._stage("beliefs", (source.digest, corpus.digest, self.positive_label), build)

    def embed(self) -> Result:
        settings = self.config.embed
        corpus = self.corpus()
        passes = [self.encoded(*request)[1] for request in self._embedding_passes()]

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.fitting import write_embedded

            return {**write_embedded(out, self), "truncated_texts": passes[0].facts["truncated"]}

        nodes = corpus.facts["distinct_readable_texts"]
        return self._stage("embed", (nodes, [each.digest for each in passes], settings.model_dump()), build)

    def graph(self) -> Result:
        inputs = self.beliefs().digest, self.embed().digest
        return self._fitting_stage(
            "graph", (inputs, self.config.graph.model_dump(), self.config.gnn.weighted)
        )

    def train(self) -> Result:
        inputs = self.graph().digest, self.beliefs().digest, self.embed().digest
        return self._fitting_stage("train", (inputs, self.config.gnn.model_dump(), self.config.seed))

    def cluster(self) -> Result:
        """The archetypes, and metrics.json."""
        trained, config = self.train(), self.config
        reports = {
            "corpus": self.corpus(),
            "belief": self.beliefs(),
            "embed": self.embed(),
            "graph": self.graph(),
        }
        if self.classifier == FINETUNED:
            reports["classifier"] = self._root("finetune", "has no classifier")
        inputs = trained.digest, [report.digest for report in reports.values()]
        key = inputs, config.cluster.model_dump(), config.seed, self.classifier is None
        result = self._fitting_stage("cluster", key)
        metrics = {name: report.facts for name, report in {**reports, "gnn": trained}.items()} | result.facts
        self.workdir.write("metrics", {})
        write_json(self.workdir / "metrics.json", {**metrics, "config": config.model_dump()})
        return result

    def _stage(self, name: str, key: tuple, build: Callable[[Path], dict[str, Any]]) -> Result:
        return self.workdir.stage(name, key_of(key), files.OUTPUTS[name], build)

    def _fitting_stage(self, name: str, key: tuple) -> Result:
        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.fitting import WRITERS

            return WRITERS[name](out, self)

        return self._stage(name, key, build)

    def _root(self, name: str, complaint: str) -> Result:
        if (result := self.workdir.finished(name)) is None:
            raise InputError(f"{self.workdir.root} {complaint}.")
        return result

    def _identity(self, model: str) -> Any:
        """Changes when the model's files do."""
        if model == FINETUNED:
            return self._root("finetune", "has no classifier: run `sibe finetune` first").digest
        folder = find_checkpoint(model).folder
        if not Path(model).is_dir():
            return model, folder.name
        return [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.*"))
        ]
