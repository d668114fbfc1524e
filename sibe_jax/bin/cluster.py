"""Finds the archetypes and scores them.

Goes on from the settings last used in the workdir, and first reruns any earlier stage that is out of date.
It never reads the input again or retrains the classifier.

Example: sibe cluster --workdir=runs/first --config.cluster.k_max=12
"""

from sibe_jax.bin._command import stage_command

COMMAND = stage_command("cluster", __doc__, "k", "no_text", "lexicon", "encoding")

if __name__ == "__main__":
    COMMAND.main()
