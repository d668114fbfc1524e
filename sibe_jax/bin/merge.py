"""Merges archetypes, in every output. All are then numbered again, from the largest.

Example: sibe merge --workdir=runs/first --archetypes=3,5 --name="Vaccines"
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import editing

    if flags.undo:
        return editing.separate(flags.workdir, flags.numbers("archetypes"))
    return editing.merge(flags.workdir, flags.numbers("archetypes"), flags.name)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "archetypes"],
    own_help={
        "archetypes": "Their numbers, separated by commas.",
        "name": "A name for the result.",
        "undo": "Separate these merged archetypes again.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
