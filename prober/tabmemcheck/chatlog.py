"""A JSON file for each call made under a logging task."""

import json
import re
from os import PathLike
from pathlib import Path

from prober.errors import UsageError
from prober.tabmemcheck.interface import Messages
from prober.tabmemcheck.settings import config

_ROOT = "chatlogs"


def set_logging_task(task: str | None) -> None:
    """Log the calls that follow as chatlogs/TASK/TASK-N.json, after any that are there. None stops logging."""
    folder = None
    if task is not None:
        if not task or Path(task).name != task or task == "..":
            raise UsageError(f"The logging task {task!r} is not a plain name. Leave out any folder.")
        folder = Path(_ROOT, task).absolute()
        _make(folder)
    config.current_logging_task = task
    config.current_logging_folder = folder and str(folder)
    config.logging_task_index = max(_numbered(folder, task), default=-1) + 1 if folder and task else 0


def prepare_log(logfile: str | PathLike[str] | None = None) -> None:
    """Make the log's folder before anything is paid for."""
    if logfile is not None:
        _make(Path(logfile).parent)
    elif config.current_logging_task is not None:
        _make(_task_folder())


def log_call(shown: str | Messages, response: str, logfile: str | PathLike[str] | None = None) -> None:
    if logfile is None:
        if config.current_logging_task is None:
            return
        logfile = _task_folder() / f"{config.current_logging_task}-{config.logging_task_index}.json"
        config.logging_task_index += 1
    Path(logfile).write_text(json.dumps({"messages": shown, "response": response}, indent=1), encoding="utf-8")


def read_chatlog(
    taskname: str, root: str | PathLike[str] = _ROOT, min_files: int = -1
) -> tuple[list[str | Messages | None], list[str | None]]:
    """What the model was shown and what it said, by call. Both are None for a missing call below `min_files`."""
    folder = Path(root, taskname)
    files = _numbered(folder, taskname)
    if not files and any(folder.glob("*.pkl")):
        raise UsageError(f"{folder} holds pickles, which can run code and are never opened. Convert them to JSON.")
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Check the task's name, and `root`.")
    calls = [_read(files[at]) if at in files else (None, None) for at in sorted({*files, *range(min_files)})]
    return [shown for shown, _ in calls], [response for _, response in calls]


def _read(path: Path) -> tuple[str | Messages, str]:
    try:
        call = json.loads(path.read_bytes())
        return call["messages"], call["response"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f'{path} is not JSON with "messages" and "response". Move it out of the folder.') from None


def _numbered(folder: Path, task: str) -> dict[int, Path]:
    name = re.compile(rf"{re.escape(task)}-(\d+)\.json")
    return {int(match[1]): path for path in folder.glob("*.json") if (match := name.fullmatch(path.name))}


def _task_folder() -> Path:
    return Path(config.current_logging_folder or Path(_ROOT, config.current_logging_task))


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {folder}: {error.strerror}. Choose another place.") from None
