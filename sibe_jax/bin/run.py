"""Runs every stage, from messages to archetypes.

Belief comes from --labelled, --classifier or --belief_column. With none of them it comes from the
workdir's classifier, or else, provisionally, from a ready one.

Example: sibe run --input=result.json --workdir=runs/first
"""

from sibe_jax.bin._command import HOSTS, LABELLED, READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.run(
        flags.inputs,
        flags.workdir,
        flags.recipe,
        flags.labelled_files,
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
