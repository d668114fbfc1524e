"""Trains a small, fast classifier on a large one's labels for a sample of the messages.

It reports how far the two agree, and how fast each labels. `sibe cluster` then goes on in the same workdir.

Example: sibe distil --classifier=runs/first/classifier --input=result.json --workdir=runs/large
"""

from sibe_jax.bin._command import READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline.distilling import SAMPLE, distil

    sample = flags.number("sample", SAMPLE)
    return distil(flags.classifier, flags.inputs, flags.workdir, flags.recipe, sample, flags.options)


COMMAND = Command(
    __doc__,
    _act,
    ["classifier", "input", "workdir"],
    ["config", "positive_label", *READING],
    {
        "classifier": "The teacher: a fine-tuned classifier's folder or hub name.",
        "config": "A recipe, whose classifier is the student. Without one, the student is small's.",
        "sample": "How many distinct texts the teacher labels; 20000 by default.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
