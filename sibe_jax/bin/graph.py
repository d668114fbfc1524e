"""Labels the corpus and builds the signed belief graph.

Goes on from the settings last used in the workdir, and first reruns any earlier stage that is out of date.
It never reads the input again or retrains the classifier.

Example: sibe graph --workdir=runs/first --config.graph.neighbours=30
"""

from sibe_jax.bin._command import HOSTS, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.stage(
        "graph", flags.workdir, flags.recipe, flags.classifier, flags.positive_label, flags.embeddings
    )


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    ["config", "reset", "rerun", "embeddings", "classifier", "positive_label", *HOSTS],
)

if __name__ == "__main__":
    COMMAND.main()
