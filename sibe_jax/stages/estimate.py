"""Says what the rest of a run will take, and on a CPU refuses one that can't fit in memory."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sibe_jax.core.encoders.hub import Checkpoint, find_checkpoint
from sibe_jax.core.features.discourse import feature_names
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.memory import GIB
from sibe_jax.parallel.progress import log
from sibe_jax.settings import LORA, SENTENCE_ENCODER, Config, classifier_of
from sibe_jax.stages import encode, finetune
from sibe_jax.stages.cluster import CLUSTER
from sibe_jax.stages.cut import CUT
from sibe_jax.stages.embed import EMBED
from sibe_jax.stages.graph import GRAPH
from sibe_jax.stages.report import REPORT
from sibe_jax.stages.train import TRAIN
from sibe_jax.stages.tree import TREE
from sibe_jax.stages.vectors import own_vectors
from sibe_jax.study import files
from sibe_jax.study.costs import Cost, Machine, Size
from sibe_jax.study.models import encoder_name, locate
from sibe_jax.study.study import FINETUNED, Study

# In the order that they run, after the models' passes.
AFTER_ENCODING = (EMBED, GRAPH, TRAIN, TREE, CUT, CLUSTER, REPORT)
_SAMPLE = 500
# A shorter run gets one line.
_LONG_SECONDS = 60


def expect(study: Study, goal: str, labelled: Sequence[str] | None = None) -> None:
    """Asks for an estimate of the stages up to `goal`, once one of them turns out to need running.

    `labelled` are the texts that a classifier is to be trained on.
    """

    def announce(study: Study, first: str) -> None:
        # Cutting the tree again, and all that follows it, is quick.
        if hosts.is_writer() and first not in (CUT.name, CLUSTER.name, REPORT.name):
            with hosts.alone():
                _announce(study, first, goal, labelled if first == "finetune" else None)

    study.before_long_work.append(announce)


def after_encoding(size: Size, config: Config, machine: Machine) -> list[Cost]:
    return [stage.cost(size, config, machine) for stage in AFTER_ENCODING if stage.cost]


def _announce(study: Study, first: str, goal: str, labelled: Sequence[str] | None) -> None:
    machine, config = measure_machine(study.config), study.config
    ahead = _Ahead(study, first, goal, labelled, machine)
    stages = ahead.costs(config)
    if too_large := [cost for cost in stages if not cost.fits(machine)]:
        _too_large(refusal(too_large[0], machine, config, ahead.costs), machine)
    seconds, peak = sum(cost.seconds for cost in stages), max(cost.peak(machine) for cost in stages)
    log.info("Estimate: about %s and %.1f GiB", _duration(seconds), peak / GIB)
    for cost in stages if seconds > _LONG_SECONDS else ():
        log.info("  %-18s %8s %5.1f GiB", cost.stage, _duration(cost.seconds), cost.peak(machine) / GIB)


def announce_pass(checkpoint: Checkpoint, texts: Sequence[str], length: int, config: Config) -> None:
    """For a classifier's pass over some texts, outside a run."""
    machine, size = measure_machine(config), Size(len(texts), len(texts), sum(map(len, texts)))
    lengths = _lengths(checkpoint, _some(texts), length)
    cost = encode.cost("labelling", checkpoint.architecture, lengths, size, 0, machine)
    if not cost.fits(machine):
        needs = f"Model {checkpoint.name} needs about {cost.device_bytes / GIB:.1f} GiB, and can't fit."
        _too_large(needs, machine)
    log.info("Estimate for labelling %d texts: about %s", len(texts), _duration(cost.seconds))


def _too_large(message: str, machine: Machine) -> None:
    """The estimates were fitted on a CPU. On an accelerator, it is each program's compiler that refuses."""
    if not machine.accelerated:
        raise InputError(f"{message} To try anyway, raise --config.devices.memory_gib.")
    log.warning("%s That is only an estimate on these devices, so the run goes on.", message)


def _lengths(checkpoint: Checkpoint, texts: Sequence[str], most: int) -> list[int]:
    tokenizer = checkpoint.tokenizer()
    tokenizer.no_padding()
    tokenizer.enable_truncation(checkpoint.clip_length(most))
    return [max(len(row), 1) for row in tokenizer.encode_batch_fast(list(texts))]


def measure_machine(config: Config) -> Machine:
    import jax

    from sibe_jax.parallel.machine import device_bytes, host_bytes, matmul_rate

    devices, accelerated = jax.device_count(), jax.default_backend() != "cpu"
    # Virtual CPU devices share the same cores.
    rates = (
        matmul_rate(precision) * (devices if accelerated else 1)
        for precision in ("float32", config.precision)
    )
    stated = config.devices.memory_gib * GIB
    memory = stated or host_bytes(), stated or device_bytes()
    return Machine(next(rates), next(rates), accelerated, devices if accelerated else 1, *memory)


class _Ahead:
    """The stages still to run, whose costs can be asked for under any settings."""

    def __init__(
        self, study: Study, first: str, goal: str, labelled: Sequence[str] | None, machine: Machine
    ) -> None:
        self._study, self._first, self._goal = study, first, goal
        self._labelled, self._machine = labelled, machine
        self._size: Size | None = None
        self._sample: tuple[str, ...] = ()
        if goal != "finetune":
            corpus = study.kept_result("ingest")
            texts = files.load_texts(corpus)
            self._size = Size(corpus.facts["messages"], files.node_count(corpus), sum(map(len, texts)))
            self._sample = _some(texts)
        self._checkpoint = functools.cache(lambda model: find_checkpoint(locate(study, model)))
        self._lengths = functools.cache(
            lambda model, texts, most: _lengths(self._checkpoint(model), texts, most)
        )

    def costs(self, config: Config) -> list[Cost]:
        study, machine, stages = self._study.with_config(config), self._machine, []

        def untrained(model: str) -> str:
            return config.classifier.model if model == FINETUNED and self._labelled else model

        if self._labelled:
            model = config.classifier.model
            lengths = self._lengths(model, _some(self._labelled), config.classifier.max_length)
            architecture = self._checkpoint(model).architecture
            stages.append(finetune.cost(architecture, lengths, len(self._labelled), config, machine))
        if self._size is None:
            return stages
        for its_pass in encode.all_passes(study):
            model, length, outputs = its_pass[:3]
            if untrained(model) != model or not study.has_result(encode.corpus_stage(study, its_pass)):
                architecture = self._checkpoint(untrained(model)).architecture
                lengths = self._lengths(untrained(model), self._sample, length)
                name, kept = f"encode ({outputs[-1]})", architecture.width * ("vectors" in outputs)
                stages.append(encode.cost(name, architecture, lengths, self._size, kept, machine))
        if own := own_vectors(study):
            width = own.facts["width"]
        else:
            width = self._checkpoint(untrained(encoder_name(study))).architecture.width
        size = dataclasses.replace(self._size, width=width + len(feature_names(config.embed)))
        later = after_encoding(size, config, machine)
        names = [cost.stage for cost in later]
        start = names.index(self._first) if self._first in names else 0
        return stages + later[start : names.index(self._goal) + 1]


def _some(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(texts[:: max(len(texts) // _SAMPLE, 1)])


def _remedies(config: Config) -> Iterator[dict[str, Any]]:
    """Those that change the result least come first."""
    frugal = {"devices.rematerialise": True, "devices.accumulate": config.classifier.batch_size}
    layouts: list[dict] = [{}, {"devices.shard_weights": True}, {"devices.rematerialise": True}, frugal]
    graphs: list[dict] = [{}, {"graph.exact_up_to": 1}, {"graph.exact_up_to": 1, "graph.partners": 256}]
    small = {name: classifier_of("small")[name] for name in ("classifier.model", "classifier.learning_rate")}
    encoder = {"embed.model": SENTENCE_ENCODER}
    choices: list[dict] = [{}, encoder, LORA, small, small | encoder]
    for models, graph, layout in itertools.product(choices, graphs, layouts):
        yield {**models, **graph, **layout}


def refusal(cost: Cost, machine: Machine, config: Config, costs_with: Callable[[Config], list[Cost]]) -> str:
    needed, there, where = cost.peak(machine), machine.host_bytes, "this run may use"
    if needed <= there:
        needed, there, where = cost.device_bytes, machine.device_bytes, "each device has"
    remedy = "No setting brings it that low"
    if cost.stage != "finetune":
        remedy += ": take fewer messages with --since, --until or --chats"
    for changes in _remedies(config):
        try:
            fits = all(each.fits(machine) for each in costs_with(config.override(changes)))
        except InputError:  # A model that can't be fetched is no remedy.
            continue
        if fits:
            remedy = "It would fit with " + " ".join(f"--config.{name}={x}" for name, x in changes.items())
            break
    return (
        f"The {cost.stage} stage needs about {needed / GIB:.1f} GiB, and {where} {there / GIB:.1f}. {remedy}."
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
