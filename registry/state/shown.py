"""Making sure that an action applies to the generations that its user was shown."""

from typing import NamedTuple

from registry.errors import Outdated
from registry.state.pipelines import Pipeline


class Shown(NamedTuple):
    """The generations of a pipeline when its user looked at it. None stands for any."""

    working: int | None = None
    # The generation that runs. For a pipeline that has never been deployed, it is the one that enabling would run.
    deployed: int | None = None

    def require_current(self, pipeline: Pipeline) -> None:
        """Raise Outdated if either has changed. The pipeline must be locked."""
        runs = pipeline.generation or pipeline.working_generation
        for what, shown, current in (
            ("working generation", self.working, pipeline.working_generation),
            ("generation to run", self.deployed, runs),
        ):
            if shown not in (None, current):
                raise Outdated(
                    f"the {what} of {pipeline.name} is now {current}, and not {shown}; nothing was changed."
                    " Look at what it would do now, and try again"
                )


def replaced_draft_notes(deployed: int | None, working: int) -> list[str]:
    """Say what a rollback does to a draft that has not been deployed, if there is one."""
    if deployed == working:
        return []
    return [f"this replaces the draft, generation {working}, as the working version; the draft stays in the history"]
