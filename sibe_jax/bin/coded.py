"""Reads coded samples back, for agreement and corrected shares.

Answers add to those already in the workdir. A file's name is taken as its coder's.

Example: sibe coded --workdir=runs/first --input=maria.xlsx,wei.csv
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import coding

    return coding.coded(flags.workdir, flags.inputs, flags.sheet, flags.replace)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "input"],
    ["sheet"],
    own_help={
        "input": "Filled-in sheets from `sibe sample`, separated by commas.",
        "replace": "Let these files correct answers that the same coders gave in other files.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
