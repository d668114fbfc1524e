"""Names an archetype, in every output.

Example: sibe rename --workdir=runs/first --archetype=3 --name="Vaccine side effects"
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import editing

    return editing.rename(flags.workdir, {flags.number("archetype", 0, least=0): flags.name})


COMMAND = Command(
    __doc__,
    _act,
    ["workdir", "archetype", "name"],
    own_help={"archetype": "Its number.", "name": "Its new name; a space gives it its keywords back."},
)

if __name__ == "__main__":
    COMMAND.main()
