"""Runs every stage, from messages to archetypes.

Belief comes from exactly one of --labelled, --classifier and --belief_column.

Example: sibe run --config=small --input=result.json --labelled=coded.csv --workdir=runs/first
"""

from sibe_jax.bin._command import HOSTS, LABELLED, READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.run(
        flags.inputs,
        flags.workdir,
        flags.recipe,
        flags.labelled,
        flags.classifier,
        flags.options,
        flags.embeddings,
    )


COMMAND = Command(
    __doc__,
    _act,
    ["input", "workdir"],
    [
        "labelled",
        "classifier",
        "belief_column",
        "embeddings",
        "config",
        "rerun",
        "k",
        "no_text",
        "lexicon",
        *LABELLED,
        "group_column",
        *READING,
        *HOSTS,
    ],
)

if __name__ == "__main__":
    COMMAND.main()
