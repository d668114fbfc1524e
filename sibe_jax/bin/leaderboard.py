"""Trains or queries classifiers on one split, and writes the paper's Table 2.

TF-IDF with logistic regression is always in it. An interrupted run resumes.

Example: sibe leaderboard --labelled=coded.csv --models=small,FacebookAI/roberta-base --workdir=runs/models
"""

from sibe_jax.bin._command import LABELLED_ALONE, QUERYING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline.leaderboard import SHOTS, leaderboard

    return leaderboard(
        flags.labelled_files,
        flags.workdir,
        flags.models.split(","),
        flags.recipe,
        flags.test,
        flags.number("balanced", 0),
        flags.server if flags.endpoint else None,
        flags.number("shots", SHOTS),
        flags.options,
    )


COMMAND = Command(
    __doc__,
    _act,
    ["labelled", "models", "workdir"],
    ["config", *LABELLED_ALONE, *QUERYING],
    {
        "labelled": "A file of texts and labels.",
        "models": "Separated by commas: a model or recipe to fine-tune, lora:MODEL, trained:CLASSIFIER,"
        " zero-shot:MODEL or few-shot:MODEL.",
        "test": "A labelled file to test on. Without it, a fifth is held out.",
        "balanced": "Train on this many texts, half from each class, as the paper does with 2000.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
