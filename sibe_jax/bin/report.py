"""Writes report.html, with its figures and tables.

Every run writes them already: use this to leave out the messages' text, or to change the lexicon. The workdir
remembers both; --no_text=false brings the text back. The archetypes stay as they are.

Example: sibe report --workdir=runs/first --no_text
"""

from sibe_jax.bin._command import Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.report(flags.workdir, flags.recipe)


COMMAND = Command(__doc__, _act, ["workdir"], ["no_text", "lexicon", "encoding", "config", "rerun"])

if __name__ == "__main__":
    COMMAND.main()
