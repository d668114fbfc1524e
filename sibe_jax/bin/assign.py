"""Places messages among a workdir's archetypes, without refitting.

Example: sibe assign --workdir=runs/first --input=new.csv --output=assigned.csv
"""

from sibe_jax.bin._command import READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import applying

    return applying.assign(
        flags.workdir, flags.inputs, flags.output, flags.options, flags.recipe, flags.embeddings
    )


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "input", "output"],
    ["config", "embeddings", "belief_column", "positive_label", *READING],
)

if __name__ == "__main__":
    COMMAND.main()
