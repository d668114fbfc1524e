"""Which stage needs which, and what each depends on. A stage's code is imported only if it has to run."""

import copy
import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sibe_jax.analysis import languages
from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.core.classifier.labels import belief_probabilities, labels_of, positive_column
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import Labelled, ReadOptions, list_files, read_labelled, shown
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log, log_dropped
from sibe_jax.pipeline import checks, files
from sibe_jax.pipeline.models import FINETUNED as FINETUNED
from sibe_jax.pipeline.models import Models
from sibe_jax.settings import Config
from sibe_jax.store.workdir import Result, Workdir, file_digest, key_of

Value = TypeVar("Value")


def _once(stage: Callable[["Pipeline"], Value]) -> Callable[["Pipeline"], Value]:
    """Each stage asks for all those before it, so without this the checks would multiply."""

    @functools.wraps(stage)
    def checked_once(self: "Pipeline") -> Value:
        key = stage, self.config, self.classifier, self.positive_label
        if key not in self._checked:
            self._checked[key] = stage(self)
        return self._checked[key]

    return checked_once


class Pipeline(Models):
    """Each stage's method first brings the stages before it up to date.

    The corpus and the classifier are the roots: only `ingest` and `finetune` replace them.
    """

    def __init__(self, workdir: Workdir, config: Config) -> None:
        super().__init__(workdir, config)
        # The last stage that a command is after. Setting it asks for an estimate of the cost up to there.
        self.goal: str | None = None
        self._checked: dict[tuple, Any] = {}

    def with_config(self, config: Config) -> "Pipeline":
        other = copy.copy(self)
        other.config, other._checked = config, {}
        return other

    def _announce(self, first: str, labelled: Sequence[str] | None = None) -> None:
        """Once, just before the first long stage that has to run."""
        if self.goal is not None and hosts.is_writer():
            from sibe_jax.pipeline.estimate import announce

            with hosts.alone():
                announce(self, first, labelled)
            self.goal = None

    def check(self, download: bool = True) -> None:
        for name, outputs in files.OUTPUTS.items():
            if name != "finetune":
                self.workdir.check_free(name, outputs)
        self.workdir.check_free("metrics", ("metrics.json",))
        models = sorted(name for name in {self.classifier, self.encoder_name} if name and name != FINETUNED)
        checks.check_models(list(map(self.locate, models)), self.located, download)

    def owns(self, path: Path) -> bool:
        """Whether a stage writes this file."""
        return any(
            path.resolve() == (self.workdir / f).resolve() for each in files.OUTPUTS.values() for f in each
        )

    def ingest(self, paths: Sequence[str | Path], options: ReadOptions, for_fitting: bool) -> Result:
        sources, named = list_files(paths), [given for given in paths if "://" not in str(given)]
        for path in sources:
            inside = path.resolve().is_relative_to(self.workdir.root.resolve())
            if self.owns(path) or (
                inside and not any(path.samefile(Path(given).expanduser()) for given in named)
            ):
                raise InputError(
                    f"The input {path} is in the workdir, among its results: use another workdir."
                )
        names = [(path.parent.name, path.name, file_digest(path)) for path in sources]

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.ingest import write_corpus

            facts = write_corpus(out, sources, options)
            if for_fitting:
                checks.check_corpus(facts, self.config)
                self.check()
            return facts

        self._checked.clear()
        result = self._stage("ingest", (names, dataclasses.asdict(options)), build)
        log.info(
            "%(messages)d messages: %(distinct_readable_texts)d distinct texts,"
            " %(unreadable_messages)d with nothing to read",
            result.facts,
        )
        log_dropped(result.facts["dropped"])
        return result

    def prepare_finetune(self, path: str | Path, options: ReadOptions) -> Callable[[], Result]:
        """Checks the labelled file and the model now, and returns the long work."""
        labelled = read_labelled(path, options)
        checks.check_labelled(shown(path), labelled.labels)
        return self.prepare_finetune_on(labelled)

    def check_trainable(self) -> None:
        self.workdir.check_free("finetune", files.OUTPUTS["finetune"])
        find_checkpoint(model := self.config.classifier.model)
        if Path(model).resolve() == (self.workdir / "classifier").resolve():
            raise InputError("classifier.model is this workdir's own classifier: use another workdir.")

    def prepare_finetune_on(self, labelled: Labelled) -> Callable[[], Result]:
        self.check_trainable()
        self.use_classifier(FINETUNED)
        config, key = self.config, self.training_key(labelled)

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.encoding import write_classifier

            self._announce("finetune", labelled.texts)
            folders = self.workdir.partial("finetune", key), self.workdir / "tensorboard" / "finetune"
            return write_classifier(out, labelled, config, *folders)

        def run() -> Result:
            log_dropped(labelled.dropped, " labelled rows")
            self._checked.clear()
            return self.workdir.stage("finetune", key, files.OUTPUTS["finetune"], build, on_all_hosts=True)

        return run

    def corpus(self) -> Result:
        result = self._root("ingest", "has no corpus: run `sibe ingest` or `sibe run` first")
        checks.check_corpus(result.facts, self.config)
        return result

    @_once
    def languages(self) -> dict[str, Any]:
        """The corpus's languages, and where they don't suit the models."""

        def build(_out: Path) -> dict[str, Any]:
            return languages.survey(files.load_node_texts(self.workdir.root))

        self.corpus()
        survey = self._stage("languages", (self.texts_digest(),), build).facts
        untrained = self.classifier == FINETUNED and not self.workdir.finished("finetune")
        classifier = self.config.classifier.model if untrained else self.classifier
        warnings = languages.warnings(survey, self.located, classifier and self.locate(classifier))
        return {**survey, "warnings": warnings}

    def warn_of_languages(self) -> None:
        for warning in self.languages()["warnings"]:
            log.warning("%s", warning)

    def has_encoded(self, model: str, max_length: int, output: str) -> bool:
        return bool(self.workdir.finished(self.pass_name(model, max_length, output), self.texts_digest()))

    def encoded(self, model: str, max_length: int, output: str) -> tuple[Path, Result]:
        """One model's pass over the texts. Each is kept, so that a change of recipe repeats none."""
        name, key = self.pass_name(model, max_length, output), self.texts_digest()
        file = f"stages/{name}.npz"

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.encoding import load_encoder, write_encoded

            self._announce("encode")
            outputs = self._pass(model, max_length, output)[2]
            encoder = load_encoder(self.locate(model), max_length, "logits" in outputs, self.config)
            texts, partial = files.load_texts(self.workdir.root), self.workdir.partial(name, key)
            return write_encoded(
                out / file, texts, encoder, outputs, self.config, partial, self.positive_label
            )

        return self.workdir / file, self.workdir.stage(name, key, (file,), build, on_all_hosts=True)

    def load_encoded(self, model: str, max_length: int, output: str) -> np.ndarray:
        return files.load_array(self.encoded(model, max_length, output)[0], output)

    @_once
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
            if not np.ptp(labels_of(probabilities[: index.nodes])):
                log.warning("Every message has the same belief label, so the graph has no negative edges.")
            if self.classifier is None:
                return {"source": "column", "texts_labelled_both_ways": int((probabilities % 1 > 0).sum())}
            return {"source": "classifier", "truncated_texts": source.facts["truncated"]}

        return self._stage("beliefs", (source.digest, corpus.digest, self.positive_label), build)

    @_once
    def embed(self) -> Result:
        settings = self.config.embed
        corpus = self.corpus()
        passes = [self.encoded(*request)[1] for request in self._embedding_passes()]

        def build(out: Path) -> dict[str, Any]:
            from sibe_jax.pipeline.fitting import write_embed

            self._announce("embed")
            return {**write_embed(out, self), "truncated_texts": passes[0].facts["truncated"]}

        nodes = corpus.facts["distinct_readable_texts"]
        return self._stage("embed", (nodes, [each.digest for each in passes], settings.model_dump()), build)

    @_once
    def graph(self) -> Result:
        inputs = self.beliefs().digest, self.embed().digest
        return self._written_by(
            "fitting", "graph", inputs, self.config.graph.model_dump(), self.config.gnn.weighted
        )

    @_once
    def train(self) -> Result:
        inputs = self.graph().digest, self.beliefs().digest, self.embed().digest
        return self._written_by("fitting", "train", inputs, self.config.gnn.model_dump(), self.config.seed)

    @_once
    def tree(self) -> Result:
        return self._written_by("clustering", "tree", self.train().digest, self.config.cluster.pca_variance)

    @_once
    def cut(self) -> Result:
        """The clusters that the method finds, before the user's edits."""
        inputs = self.tree().digest, self.train().digest, self.graph().digest, self.embed().digest
        return self._written_by(
            "clustering", "cut", inputs, self.config.cluster.model_dump(), self.config.seed
        )

    def _cut_identity(self) -> str:
        return key_of(self.cut().digest, self.texts_digest())

    def edits(self) -> Edits:
        """Edits are kept for each cut, so that they return with it."""
        stored = (self.workdir.read("edits") or {"cuts": {}})["cuts"].get(self._cut_identity())
        return Edits.none(self.cut().facts["sizes"]) if stored is None else Edits.from_json(stored)

    def keep_edits(self, edits: Edits) -> None:
        cuts = (self.workdir.read("edits") or {"cuts": {}})["cuts"]
        self.workdir.write("edits", {"cuts": {**cuts, self._cut_identity(): edits.to_json()}})
        self._checked.clear()

    @_once
    def cluster(self) -> Result:
        """The archetypes and their scores."""
        stages = self.corpus, self.beliefs, self.embed, self.train, self.tree, self.cut
        settings = self.config.cluster.keywords, self.config.seed, self.classifier is None
        inputs = [stage().digest for stage in stages]
        return self._written_by("clustering", "cluster", inputs, self.edits().to_json(), settings)

    def metrics(self) -> dict[str, Any]:
        """What every stage up to the archetypes found."""
        results = {
            "corpus": self.corpus(),
            "belief": self.beliefs(),
            "embed": self.embed(),
            "graph": self.graph(),
        }
        if self.classifier == FINETUNED:
            results["classifier"] = self._root("finetune", "has no classifier")
        metrics = {name: result.facts for name, result in {**results, "gnn": self.train()}.items()}
        metrics["languages"] = self.languages()
        merged = [list(each.clusters) for each in self.edits().archetypes if len(each.clusters) > 1]
        metrics["clustering"] = {**self.tree().facts, **self.cut().facts, "merged_by_user": merged}
        return {**metrics, **self.cluster().facts, "config": self.config.model_dump()}

    def _stage(self, name: str, key: tuple, build: Callable[[Path], dict[str, Any]]) -> Result:
        return self.workdir.stage(name, key_of(key), files.OUTPUTS[name], build)

    def _written_by(self, module: str, name: str, *key: Any) -> Result:
        """A stage that `write_NAME` builds, in a module that is imported only then.

        Those of `fitting` run on every host.
        """

        def build(out: Path) -> dict[str, Any]:
            if name not in ("cut", "cluster"):
                self._announce(name)
            write = getattr(importlib.import_module(f"sibe_jax.pipeline.{module}"), f"write_{name}")
            return write(out, self, *[self.workdir.partial(name, key_of(key))] if name == "train" else ())

        return self.workdir.stage(name, key_of(key), files.OUTPUTS[name], build, module == "fitting")
