"""Scores the archetypes beside other clustering methods and controls.

Writes the paper's Table 3, and with --narratives its Table 5, to comparison/ in the workdir.
Like `sibe cluster`, it first brings the workdir's archetypes up to date with any settings given.

Example: sibe compare --workdir=runs/first --narratives=paper
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline.compare import compare

    return compare(flags.workdir, flags.recipe, flags.narratives)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    ["config", "reset"],
    {"narratives": "A table of reference narratives (name, description), or `paper` for the paper's nine."},
)

if __name__ == "__main__":
    COMMAND.main()
