"""Lists the studies and results that a workdir keeps, or goes back to one.

Example: sibe results --workdir=runs/first
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import results

    return results.restore(flags.workdir, flags.restore) if flags.restore else results.results(flags.workdir)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    own_help={"restore": "A study from the list, to make the workdir's own again."},
)

if __name__ == "__main__":
    COMMAND.main()
