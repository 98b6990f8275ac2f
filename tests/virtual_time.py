"""An event loop whose clock jumps over idle time, so that a test can live through minutes of pacing at once."""

import asyncio
from unittest.mock import patch

from anyio import to_thread


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._in_threads = 0
        select = self._selector.select

        def jump(timeout):
            if self._in_threads or timeout is None:
                return select(0 if timeout == 0 else 1.0)
            self._now += timeout and timeout + 1e-9
            return select(0)

        self._selector.select = jump

    def time(self):
        return self._now

    def counting(self, run_sync):
        """Time stands still while a thread works."""

        async def counted(*arguments, **options):
            self._in_threads += 1
            try:
                return await run_sync(*arguments, **options)
            finally:
                self._in_threads -= 1

        return counted


def run_virtually(work):
    with (
        asyncio.Runner(loop_factory=VirtualTimeLoop) as runner,
        patch.object(to_thread, "run_sync", runner.get_loop().counting(to_thread.run_sync)),
    ):
        return runner.run(work)
