"""A fitted model is a private workdir. A saved one is a workdir that also holds every model it needs."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd
import pyarrow as pa

from sibe_jax.core.classifier.familiar import FAMILIAR_FILE
from sibe_jax.core.classifier.labels import VALIDATION_FILE
from sibe_jax.core.encoders.hub import find_checkpoint
from sibe_jax.errors import InputError
from sibe_jax.pipeline import opening
from sibe_jax.settings import RECIPES
from sibe_jax.stages import migration, publishing
from sibe_jax.stages.encode import all_passes
from sibe_jax.store.disk import file_digest, key_of, seal
from sibe_jax.store.workdir import Workdir
from sibe_jax.study import history
from sibe_jax.study.choices import Choices
from sibe_jax.study.files import CORPUS
from sibe_jax.study.models import bundled, identity, locate, model_files
from sibe_jax.study.study import FINETUNED, Study

MODEL_FORMAT = 2
_INDEX = "stages/rows.parquet"
_COPIES = "stages/copies"
# Under stages/, these are neither results nor a user's files.
_TRANSIENT = ("lock", "locks", "scratch", "partial", "checked.json", "model.json")


class PrivateFolder:
    """Readable by its owner alone, and removed with its last reference or when Python exits."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="sibe-")
        self.path = Path(self._directory.name)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A fitted ArchetypeModel can't be pickled or copied: use its save and load.")


def save(root: Path, target: Path, parameters: dict[str, Any], index: pd.Index | None) -> None:
    """The model is built beside `target`, so a failure leaves that as it was."""
    _check_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial.", dir=target.parent) as staging:
        new = Path(staging) / "new"
        with opening.finished(root) as study:
            _copy_study(study.workdir, Workdir(new))
            _bundle(study, Workdir(new))
            corpus = None if index is None else _corpus_identity(study.workdir)
        if index is not None:
            _write_index(index, new / _INDEX)
        record = {"model_format": MODEL_FORMAT, "parameters": parameters, "index_of": corpus}
        Workdir(new).write("model", {**record, "digests": seal(new)})
        _install(new, target, Path(staging) / "old")


def _install(new: Path, target: Path, old: Path) -> None:
    if not target.exists():
        new.rename(target)
    elif not any(target.iterdir()):
        # It may be a mount or the current folder, which a rename would take away.
        for entry in new.iterdir():
            shutil.move(entry, target)
    else:
        shutil.copymode(target, new)
        target.rename(old)
        try:
            new.rename(target)
        finally:
            if not target.exists():
                old.rename(target)


def load(source: Workdir, root: Path) -> tuple[dict[str, Any] | None, pd.Index | None]:
    """Copies a saved model or a workdir to `root`. Returns the saved parameters and index."""
    if source.read("run") is None:
        raise InputError(f"{source.address()} is not a saved model or a workdir: check the path.")
    record = source.read("model")
    if record is not None and record.get("model_format") not in range(1, MODEL_FORMAT + 1):
        raise InputError(
            f"{source.address()} is a model in format {record.get('model_format')}: upgrade sibe-jax."
        )
    with source.shared() if source.is_bucket or opening.is_writable(source) else contextlib.nullcontext():
        if migration.is_needed(source):
            with tempfile.TemporaryDirectory(prefix="sibe-") as copy:
                opening.copy_files(source.root, Path(copy))
                migration.upgrade(Workdir(Path(copy)))
                _copy_study(Workdir(Path(copy)), Workdir(root))
        else:
            _copy_study(source, Workdir(root))
    if record is None:
        return None, None
    # Stages check their own files.
    for name, digest in record["digests"].items():
        is_ours = name.startswith((_COPIES, _INDEX))
        if is_ours and not ((root / name).is_file() and file_digest(root / name) == digest):
            raise InputError(f"{source.address(name)} is missing or damaged: copy the saved model again.")
    # A command may have put another corpus in the folder since.
    has_index = record["index_of"] == _corpus_identity(Workdir(root))
    return record["parameters"], pd.read_parquet(root / _INDEX).index if has_index else None


def _corpus_identity(workdir: Workdir) -> str:
    """A digest of the corpus's files, as every format of saved model has it."""
    state = history.current(workdir)
    assert state is not None
    digests = Study(workdir, state).kept_result("ingest").digests
    return key_of({name if name == CORPUS else f"stages/{name}": x for name, x in digests.items()})


def _copy_study(source: Workdir, target: Workdir) -> None:
    """The current study and the user's records: no other results, no report (it may be stale), no code."""
    state = history.current(source)
    assert state is not None
    state.results.pop("report", None)
    left_out = ("stages/results/", "stages/studies/", "stages/sweep/", "stages/outputs.json")
    own = tuple(f"stages/results/{result_id}/" for result_id in state.results.values())
    for name in _lasting_files(source.root, ["stages"]):
        if name.startswith(own) or not name.startswith(left_out):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)
    if state.choices.recipe not in RECIPES:
        state.choices = Choices.giving(state.config)
    history.save(target, state)
    study = Study(target, state, state)
    study.keep(but=())
    publishing.show(study)


def _bundle(study: Study, target: Workdir) -> None:
    """A hub model can change and a folder can vanish. Each copy keeps the identity that stages know it by."""
    copies = dict(bundled(study))
    for name in sorted({its_pass.model for its_pass in all_passes(study)} - {FINETUNED, *copies}):
        checkpoint = find_checkpoint(locate(study, name))
        folder = f"{_COPIES}/{len(copies)}"
        (target / folder).mkdir(parents=True)
        checkpoint.copy_files([*model_files(checkpoint), VALIDATION_FILE, FAMILIAR_FILE], target / folder)
        copies[name] = {"path": folder, "identity": identity(study, name)}
    target.write("bundled", {"copies": copies})


def _write_index(index: pd.Index, path: Path) -> None:
    try:
        pd.DataFrame(index=index).to_parquet(path, index=True)
    except pa.ArrowException:  # A Parquet column has one type.
        pd.DataFrame(index=index.map(str)).to_parquet(path, index=True)


def _lasting_files(root: Path, entries: Iterable[str] = (".",)) -> list[str]:
    tops = [root / name for name in entries]
    found = {path.relative_to(root) for top in tops for path in (top, *top.rglob("*")) if path.is_file()}
    return sorted(path.as_posix() for path in found if not _is_transient(path))


def _is_transient(path: Path) -> bool:
    return path.name == ".DS_Store" or (path.parts[0] == "stages" and path.parts[1] in _TRANSIENT)


def _check_replaceable(target: Path) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    record = Workdir(target).read("model") if target.is_dir() else None
    if record is None:
        raise InputError(f"{target} exists and is not a saved model: choose another path.")
    for name in _lasting_files(target):
        if record.get("digests", {}).get(name) != file_digest(target / name):
            raise InputError(
                f"{target / name} was added or changed after that model was saved, and would be lost:"
                " choose another path, or delete the folder."
            )
