"""Upgrades a workdir from format 1, which held one result of each stage, in fixed places."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from sibe_jax.core.archetypes.edits import Edits
from sibe_jax.core.classifier.familiar import FAMILIAR_FILE
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.corpus import Labelled
from sibe_jax.errors import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.progress import log
from sibe_jax.parallel.writer import on_writer
from sibe_jax.settings import Config
from sibe_jax.stages import edits, encode, finetune
from sibe_jax.stages.ingest import texts_digest
from sibe_jax.store.disk import file_digest, key_of
from sibe_jax.store.results import Facts, Result
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import files, history
from sibe_jax.study.choices import Choices
from sibe_jax.study.models import bundled, encoder_name, reading_of
from sibe_jax.study.study import FINETUNED, State, Study

Record = dict[str, Any]
# The values that give format 1's behaviour, for the settings whose plain value doesn't.
ADDED_SINCE_FORMAT_1: dict[str, Any] = {"embed.pooling": "mean"}
_ARCHETYPES = ("ingest", "beliefs", "embed", "train", "tree", "cut")
_CARRIED = (*_ARCHETYPES, "finetune", "languages", "graph", "cluster")


def is_needed(workdir: Workdir) -> bool:
    return (workdir.read("run") or {}).get("format") == 1 or bool(on_writer(lambda: _old_records(workdir)))


def upgrade(workdir: Workdir) -> None:
    """For the holder of the lock. Nothing old is removed until all of it has been copied."""

    def work() -> None:
        records, run = _old_records(workdir), workdir.read("run")
        if run is None or run["format"] == 1:
            _convert(workdir, records, run)
        for name, record in records.items():
            for file in record.get("digests", ()):
                if file.startswith("stages/") and ".." not in file:
                    (workdir / file).unlink(missing_ok=True)
            (workdir / f"stages/{name}.json").unlink()

    if is_needed(workdir):
        on_writer(work)


def adopt_classifier(study: Study, labelled: Labelled, source: Workdir) -> None:
    """If format 1 trained this very classifier in `source`, it need not be trained again."""

    def work() -> None:
        stage = finetune.stage_for(labelled)
        if not any(source.results.folder.glob("finetune/format1*")) or study.has_result(stage):
            return
        if old := source.results.find("finetune", f"format1{training_key(study, labelled)}"):
            paths = {name: old / name for name in old.digests}
            with tempfile.TemporaryDirectory(prefix="sibe-") as folder, hosts.alone():
                # Format 1 didn't store this, and only now are the labelled texts at hand.
                if familiar := finetune.familiar_to(study, labelled):
                    familiar.save(Path(folder))
                    paths[f"classifier/{FAMILIAR_FILE}"] = Path(folder, FAMILIAR_FILE)
                _put(study.workdir, stage.name, stage.key_in(study), paths, vars(old))

    on_writer(work)


def training_key(study: Study, labelled: Labelled) -> str:
    """What format 1 knew a classifier by."""
    config = study.config
    always = {"model", "max_length", "epochs", "learning_rate", "batch_size", "clip_norm", "validation_share"}
    settings = config.classifier.model_dump(include=always) | config.classifier.model_dump(
        exclude_defaults=True
    )
    data = labelled.texts, labelled.targets.tolist(), *labelled.labelling_models
    model, whole = _identity(study, config.classifier.model), ["whole"] * (config.long_texts == "whole")
    return key_of((data, model, settings, config.precision, config.seed, *whole))


def _old_records(workdir: Workdir) -> dict[str, Record]:
    """Format 1's record of each stage, which the user's own records and the run's are not."""
    names = [name for name in workdir.record_names("") if not name.startswith(("coding-", "checked"))]
    records = {name: workdir.read(name) or {} for name in names}
    return {
        name: record
        for name, record in records.items()
        if record.get("format") == 1 and ("key" in record or "ours" in record or name == "metrics")
    }


def _convert(workdir: Workdir, records: dict[str, Record], run: Record | None) -> None:
    log.info("Upgrading %s from format 1", workdir.address())
    _claim_outputs(workdir, records)
    whole = {name: record for name, record in records.items() if _is_whole(workdir, record)}
    results = {name: _carry(workdir, name, whole[name]) for name in _CARRIED if name in whole}
    if run is None:
        return
    config = Config().override(ADDED_SINCE_FORMAT_1 | run["config"])
    state = State(Choices.giving(config), config, run["classifier"], run["positive_label"])
    _follow_declared_mean(workdir, state)
    state.results = {name: result.id for name, result in results.items()}
    if "ingest" in results:
        old_name = whole["ingest"]["digests"][f"stages/{files.TEXTS}"]
        stored = workdir.read(edits.RECORD) or {"cuts": {}}
        corpora = {results["ingest"].facts["texts_digest"]: old_name}
        workdir.write(edits.RECORD, {"cuts": stored["cuts"], "corpora": corpora})
        encodings = _carry_encodings(study := Study(workdir, state), whole, old_name)
        state.results |= {result.stage: result.id for result in encodings}
        state.models = study.models
    # A classifier that was trained after the archetypes were found has read none of the texts.
    has_new_classifier = state.classifier == FINETUNED and not _has_read(workdir, state)
    if has_new_classifier or not _is_finished(workdir, whole, run):
        state.results.pop("cluster", None)
    history.save(workdir, state)


def _follow_declared_mean(workdir: Workdir, state: State) -> None:
    """Where the encoder declares the mean anyway, the setting would only mislead a later change of model."""
    study = Study(workdir, state)
    with contextlib.suppress(InputError):
        if reading_of(study, encoder_name(study), "declared", "").key:
            log.warning(
                "%s was read by its mean, which is not what it declares. The results are kept; for its own"
                " vectors, run `sibe cluster --config.embed.pooling=declared`.",
                encoder_name(study),
            )
        else:
            state.config = state.config.override({"embed.pooling": "declared"})
            state.choices = Choices.giving(state.config)


def _claim_outputs(workdir: Workdir, records: dict[str, Record]) -> None:
    groups = {
        name: {
            file: digest
            for file, digest in (dict(record.get("ours", ())) | record.get("digests", {})).items()
            if not file.startswith("stages/")
        }
        for name, record in records.items()
    }
    if "metrics" in groups and (workdir / "metrics.json").is_file():
        groups["metrics"] = {"metrics.json": file_digest(workdir / "metrics.json")}
    workdir.outputs.claim(groups)


def _is_whole(workdir: Workdir, record: Record) -> bool:
    """An edited table still counts, and a deleted one is made again."""
    needed = {name: digest for name, digest in record.get("digests", {}).items() if not name.endswith(".csv")}
    return "digest" in record and workdir.checker.spoiled(workdir.root, needed) is None


def _carry(workdir: Workdir, stage: str, record: Record) -> Result:
    paths = {name.removeprefix("stages/"): workdir / name for name in record["digests"]}
    facts = record["facts"]
    if stage == "ingest":
        import pyarrow.parquet

        texts = pyarrow.parquet.read_table(paths[files.TEXTS])["text"].cast("large_binary")
        facts = facts | {"texts_digest": texts_digest(texts.to_pylist())}
    return _put(workdir, stage, f"format1{record['key']}", paths, record | {"facts": facts})


def _carry_encodings(study: Study, records: dict[str, Record], old_texts: str) -> list[Result]:
    """Those that the study uses get the keys that they would have now. The others stay, under their own."""
    config, workdir, stages = study.config, study.workdir, {}
    # A model may be gone, or the corpus too small to go on with.
    with contextlib.suppress(InputError):
        for its_pass in encode.all_passes(study):
            model, max_length, outputs = its_pass[:3]
            identity = (
                records.get("finetune", {}).get("digest") if model == FINETUNED else _identity(study, model)
            )
            reading = [identity, max_length, outputs, config.precision]
            if config.long_texts == "whole":
                reading += ["whole", study.positive_label if "logits" in outputs else None]
            stages[f"encode-{key_of(*reading)[:8]}"] = encode.corpus_stage(study, its_pass)
    used = []
    for name, record in records.items():
        if name.startswith("encode-"):
            paths = {files.ENCODED: workdir / f"stages/{name}.npz"}
            if name in stages and record["key"] == old_texts:
                used.append(_put(workdir, stages[name].name, stages[name].key_in(study), paths, record))
            else:
                _put(workdir, name, f"format1{record['key'][:16]}", paths, record)
    return used


def _identity(study: Study, model: str) -> Any:
    if model in (copies := bundled(study)):
        return copies[model]["identity"]
    folder = find_checkpoint(model).folder
    if not Path(model).is_dir():
        return model, folder.name
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.glob("*.*"))]


def _has_read(workdir: Workdir, state: State) -> bool:
    study = Study(workdir, state)
    with contextlib.suppress(InputError):
        return encode.corpus_stage(study, encode.labelling_pass(study, FINETUNED)).name in state.results
    return False


def _is_finished(workdir: Workdir, records: dict[str, Record], run: Record) -> bool:
    """Whether the archetypes were made from the results that are there now."""
    if not {*_ARCHETYPES, "graph", "cluster"} <= records.keys():
        return False
    digests, config = [records[name]["digest"] for name in _ARCHETYPES], run["config"]
    cut = key_of(records["cut"]["digest"], records["ingest"]["digests"][f"stages/{files.TEXTS}"])
    unedited = Edits.none(records["cut"]["facts"]["sizes"]).to_json()
    its_edits = (workdir.read(edits.RECORD) or {})["cuts"].get(cut, unedited)
    settings = config["cluster.keywords"], config["seed"], run["classifier"] is None
    return records["cluster"]["key"] == key_of((digests, its_edits, settings))


def _put(workdir: Workdir, stage: str, key: str, paths: dict[str, Path], record: Record) -> Result:
    """Stores copies of the files, with the facts, time and memory in `record`."""

    def copy(out: Path) -> Facts:
        for name, path in paths.items():
            if path.is_file():
                (out / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, out / name)
        return record["facts"]

    result = workdir.results.get(stage, key, copy, quiet=True)
    workdir.results.set_cost(result, record.get("seconds", 0), record.get("peak_bytes", 0))
    return result
