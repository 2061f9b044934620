"""The asyncio tasks of the worker's event loop."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_CANCEL_SECONDS = 1


class BackgroundTasks:
    """Keeps a reference to each task, and makes an exception in any task end them all.

    Unlike `asyncio.TaskGroup`, it limits its wait for cancelled tasks, since a library may swallow a cancellation.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed: asyncio.Future[None] | None = None

    async def run(self, *coroutines: Coroutine[Any, Any, None]) -> None:
        """Run these coroutines, and whatever is spawned meanwhile, until one of them raises."""
        self._failed = asyncio.get_running_loop().create_future()
        for coroutine in coroutines:
            self.spawn(coroutine)
        try:
            await self._failed
        finally:
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CANCEL_SECONDS)

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._note_done)
        return task

    def _note_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and self._failed and not self._failed.done():
            self._failed.set_exception(error)
