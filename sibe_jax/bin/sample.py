"""Exports a sample of messages for people to code.

It is random, favours the texts that teach and measure most, and hides the classifier's labels.
`sibe coded` reads it back.

Example: sibe sample --workdir=runs/first --output=sample.xlsx --size=300
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import coding

    size, per_archetype = (flags.number(name, 0, least=2) or None for name in ("size", "per_archetype"))
    return coding.sample(flags.workdir, flags.output, per_archetype, size)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "output"],
    own_help={
        "output": "The .xlsx or .csv file to write. It must not exist yet.",
        "size": "How many texts to draw: 300 unless given, which is about an hour's coding.",
        "per_archetype": "In place of --size: draw this many from each archetype.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
