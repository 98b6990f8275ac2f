"""An event loop whose clock jumps over idle time, so that a test can live through minutes of pacing at once."""

import asyncio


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

    def run_in_executor(self, executor, function, *arguments):
        self._in_threads += 1
        future = super().run_in_executor(executor, function, *arguments)
        future.add_done_callback(self._left_thread)
        return future

    def _left_thread(self, _):
        self._in_threads -= 1


def run_virtually(work):
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(work)
