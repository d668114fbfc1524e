"""Learns the corpus's beliefs from the coded answers, and updates every output.

Archetypes, names and merges stay as they are. It says whether another round of coding is worth it.

Example: sibe learn --workdir=runs/first
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import learning

    return "\n\n".join(learning.learn(flags.workdir, flags.undo))


COMMAND = Command(
    __doc__, _act, ["workdir"], own_help={"undo": "Go back to the beliefs from before any learning."}
)

if __name__ == "__main__":
    COMMAND.main()
