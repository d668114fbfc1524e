"""Reruns stage 2 with losses, clustering settings or any other settings changed.

Writes Markdown, CSV, LaTeX and a plot to ablations/ in the workdir. An interrupted sweep resumes, and several
processes that are given the same command share the work.

Example: sibe ablate --workdir=runs/first --grid='gnn.margin=0.5,1;graph.neighbours=10,20' --seeds=3
"""

from sibe_jax.bin._command import HOSTS, LABELLED_ALONE, Arguments, Command


def _act(flags: Arguments) -> str:
    from sibe_jax.pipeline.ablate import ablate

    tables = flags.tables.split(",") if flags.tables else [] if flags.grid else ["losses", "clustering"]
    seeds = flags.number("seeds", 5)
    return ablate(flags.workdir, flags.recipe, tables, flags.grid, seeds, flags.labelled_files, flags.options)


COMMAND = Command(
    __doc__,
    _act,
    ["workdir"],
    ["config", "reset", "rerun", *LABELLED_ALONE, *HOSTS],
    {
        "tables": "Any of losses (Table A3), clustering (Table A2) and steps (paper to default)."
        " Without --grid, the first two by default.",
        "grid": "Settings to cross, as 'NAME=A,B;NAME=C,D'.",
        "seeds": "How many seeds each row runs with; 5 by default.",
        "labelled": "The labelled file, for a grid over classifier settings.",
    },
)

if __name__ == "__main__":
    COMMAND.main()
