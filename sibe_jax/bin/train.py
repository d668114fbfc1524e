"""Trains SiBeGNN on the graph.

Goes on from the settings last used in the workdir, and first reruns any earlier stage that is out of date.
It never reads the input again or retrains the classifier.

Example: sibe train --workdir=runs/first --config.gnn.epochs=300
"""

from sibe_jax.bin._command import stage_command

COMMAND = stage_command("train", __doc__)

if __name__ == "__main__":
    COMMAND.main()
