"""One model's part of a run."""

from collections.abc import Iterator
from dataclasses import dataclass

from prober.audit.feeder import Feeder
from prober.audit.workload import Workload
from prober.engine.batch_sender import BatchSender
from prober.engine.sender import Sender
from prober.results import Notice
from prober_providers.backend import Backend


@dataclass(kw_only=True)
class Line:
    name: str
    backend: Backend
    workload: Workload
    sender: Sender | BatchSender
    feeder: Feeder
    finished: bool = False

    @property
    def left(self) -> int:
        """Queries yet to end. The survey counts twice those that two subjects share, so it may end above zero."""
        if self.finished and not self.sender.stopped:
            return 0
        return max(0, self.workload.left.requests - self.feeder.ended)

    def closing_notices(self) -> Iterator[Notice]:
        if self.sender.stopped and self.sender.answered < self.workload.left.requests:
            yield Notice(model=self.name, message=self.sender.stopped, incomplete=True)
        if (overrun := self.sender.account.overrun) > 1:
            message = (
                f"The server billed up to {overrun:.1f} times a request's worst case. It may ignore the output cap."
            )
            yield Notice(model=self.name, message=message)
