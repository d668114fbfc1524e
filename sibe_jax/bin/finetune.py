"""Fine-tunes the belief classifier into classifier/, in Hugging Face format.

Example: sibe finetune --config=small --labelled=coded.csv --workdir=runs/first
"""

from sibe_jax.bin._command import HOSTS, LABELLED_ALONE, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.finetune(flags.labelled_files, flags.workdir, flags.recipe, flags.options)


COMMAND = Command(
    __doc__,
    _act,
    ["labelled", "workdir"],
    ["config", "rerun", *LABELLED_ALONE, *HOSTS],
)

if __name__ == "__main__":
    COMMAND.main()
