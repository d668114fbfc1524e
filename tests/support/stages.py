"""A stage that is only a few files, for tests of the store."""

from sibe_jax.parallel.writer import on_writer
from sibe_jax.store.outputs import files_of


def stage(workdir, name, key, build, **options):
    """Builds or finds the result, and copies its files to the top of the workdir."""
    result = workdir.results.get(name, key, build, **options)
    on_writer(lambda: workdir.outputs.show({name: files_of(result)}))
    return result
