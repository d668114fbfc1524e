"""Encodes the corpus and adds the seven discourse features.

Goes on from the settings last used in the workdir, and first reruns any earlier stage that is out of date.
It never reads the input again or retrains the classifier.

Example: sibe embed --workdir=runs/first --config.embed.feature_weight=0.2
"""

from sibe_jax.bin._command import stage_command

COMMAND = stage_command("embed", __doc__)

if __name__ == "__main__":
    COMMAND.main()
