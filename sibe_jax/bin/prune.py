"""Deletes the results and checkpoints that the current study doesn't use.

Earlier studies and sweeps' embeddings go. Names, coded answers, tables and TensorBoard's curves stay.

Example: sibe prune --workdir=runs/first
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import results

    return results.prune(flags.workdir, flags.classifiers)


COMMAND = Command(
    __doc__, _act, ["workdir"], own_help={"classifiers": "Delete the other trained classifiers too."}
)

if __name__ == "__main__":
    COMMAND.main()
