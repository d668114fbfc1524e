"""Exports a sample of messages for people to code.

It is random within each archetype, and hides the classifier's labels. `sibe coded` reads it back.

Example: sibe sample --workdir=runs/first --output=sample.xlsx --per_archetype=50
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import coding

    return coding.sample(
        flags.workdir, flags.output, flags.number("per_archetype", coding.PER_ARCHETYPE, least=2)
    )


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "output"],
    own_help={
        "output": "The .xlsx or .csv file to write. It must not exist yet.",
        "per_archetype": "How many texts to draw from each archetype: 50 unless given.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
