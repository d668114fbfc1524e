"""Has a language model label a sample of messages, for use as --labelled.

It sends their text to the endpoint that you name, with contact details and senders' names masked.

Example: sibe label --input=result.json --endpoint=http://localhost:8080/v1 --model=NAME --output=labels.csv
"""

from sibe_jax.bin._command import LABELLED, QUERYING, READING, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline.labelling import SAMPLE, SHOTS, label

    sample, shots = flags.number("sample", SAMPLE), flags.number("shots", SHOTS)
    return label(
        flags.inputs, flags.output, flags.server, flags.model, sample, flags.examples, shots, flags.options
    )


COMMAND = Command(
    __doc__,
    _act,
    ["input", "endpoint", "model", "output"],
    [*QUERYING, *LABELLED, *READING],
    {
        "model": "The model's name at that endpoint.",
        "output": "The CSV file to write. It must not exist yet.",
        "sample": "How many distinct texts to label; 2000 by default.",
        "examples": "A labelled file to draw examples from. Without it, the model sees none.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
