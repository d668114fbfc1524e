"""Finds the archetypes and scores them.

Goes on from the settings last used in the workdir, and first reruns any earlier stage that is out of date.
It never reads the input again or retrains the classifier.

Example: sibe cluster --workdir=runs/first --config.cluster.k_max=12
"""

from sibe_jax.bin._command import HOSTS, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline import commands

    return commands.stage(
        "cluster", flags.workdir, flags.recipe, flags.classifier, flags.positive_label, flags.embeddings
    )


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    [
        "k",
        "config",
        "reset",
        "rerun",
        "embeddings",
        "classifier",
        "positive_label",
        "no_text",
        "lexicon",
        "encoding",
        *HOSTS,
    ],
)

if __name__ == "__main__":
    COMMAND.main()
