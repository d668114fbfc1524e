"""Labels messages with a belief classifier, or provisionally with the ready one.

Example: sibe classify --classifier=runs/first/classifier --input=new.csv --output=labels.csv
"""

from sibe_jax.bin._command import READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import applying

    return applying.classify(flags.classifier, flags.inputs, flags.output, flags.recipe, flags.options)


COMMAND = Command(__doc__, _act, ["input", "output"], ["classifier", "config", "positive_label", *READING])

if __name__ == "__main__":
    COMMAND.main()
