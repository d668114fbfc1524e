"""Reads messages into corpus.parquet.

Example: sibe ingest --input=result.json --workdir=runs/first
"""

from sibe_jax.bin._command import READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.ingest(flags.inputs, flags.workdir, flags.recipe, flags.options, flags.embeddings)


COMMAND = Command(
    __doc__,
    _act,
    ["input", "workdir"],
    ["config", "rerun", "embeddings", "belief_column", "positive_label", "group_column", *READING],
)

if __name__ == "__main__":
    COMMAND.main()
