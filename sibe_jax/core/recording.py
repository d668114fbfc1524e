"""What a training needs of the places that keep its checkpoints and its curves. `store/` has both."""

from collections.abc import Mapping
from typing import Any, Protocol


class Checkpoints(Protocol):
    def found(self) -> bool:
        """Whether there is a state to resume from."""

    def due(self) -> bool:
        """Whether `save` would write now."""

    def restore[Tree](self, template: Tree) -> tuple[int, Tree] | None:
        """The last step saved, and its state in the shape of `template`."""

    def save(self, step: int, tree: Any, background: bool = False) -> None:
        """Keeps the state after `step`, if a checkpoint is due. In the `background`, `wait` must follow."""

    def wait(self) -> None:
        """Returns once no checkpoint is being written."""


class Scalars(Protocol):
    def write(self, step: int, values: Mapping[str, float]) -> None:
        """Adds a point to each named curve."""
