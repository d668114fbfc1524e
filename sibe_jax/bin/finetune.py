"""Fine-tunes the belief classifier into classifier/, in Hugging Face format.

Example: sibe finetune --config=small --labelled=coded.csv --workdir=runs/first
"""

from sibe_jax.bin._command import HOSTS, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.finetune(flags.labelled, flags.workdir, flags.recipe, flags.options)


COMMAND = Command(
    __doc__,
    _act,
    ["labelled", "workdir"],
    ["config", "text_column", "label_column", "positive_label", "sheet", *HOSTS],
)

if __name__ == "__main__":
    COMMAND.main()
