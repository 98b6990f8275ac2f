"""All the lanes of one `Prober`, and the open files that they share."""

import asyncio
import sys

from prober.engine.lane import Lane, Track
from prober_providers.backend import Profile

_FILES_LEFT_TO_HOST = 128


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._sockets = _spare_files()

    def track(self, profile: Profile) -> Track:
        """The way to a model. Models at one URL share a lane; one in this process has its own."""
        lane = self._lanes.setdefault((profile.provider, profile.url or profile.name), Lane(self._sockets_each))
        if profile.model not in lane.tracks:
            lane.tracks[profile.model] = Track(lane, profile, asyncio.get_running_loop().time)
        return lane.tracks[profile.model]

    def _sockets_each(self) -> int:
        return max(1, self._sockets // len(self._lanes))


def _spare_files() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else max(limit // 2, limit - _FILES_LEFT_TO_HOST)
