"""The files behind a path that a user names: a file, a folder, a zip archive, or a dataset that `datasets` saved."""

import hashlib
import json
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from prober.errors import UsageError
from prober.files import limits
from prober.files.limits import Unreadable, listed, reading
from prober.files.packed import is_archive, members, open_stored, plain_suffix, stored_size
from prober.files.text import Binary, NotText, TextFile, read_bytes

_SHARD = re.compile(
    r"(?:(?P<split>.+?)[-_.]\d{3,}-of-(?P<count>\d{3,})(?:-[0-9a-f]+)?|part[-._]\d+(?:[-.][\w.-]+?)?|0\d{3,})"
    r"(?P<suffix>\.(?:parquet|pq|arrow|jsonl?|ndjson)(?:\.\w+)?)",
    re.IGNORECASE,
)
_PAPERS = re.compile(r"(?:readme|licen[cs]e)(?:\.(?:md|txt|rst))?|dataset_infos?\.json", re.IGNORECASE)
_BESIDE_SHARDS = re.compile(r"readme.*|licen[cs]e.*|_.*|dataset_infos?\.json", re.IGNORECASE)
_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".arrow", ".csv", ".tsv")
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
}
CHOSEN = ".chosen"
"""Marks a downloaded folder whose files the user chose by a pattern."""


def corpus_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files that make up one corpus, sorted. Of a dataset that was saved with its splits, those of `train`."""
    root = Path(path)
    with reading(root):
        if (root / "dataset_dict.json").is_file() and (root / "train").is_dir():
            root /= "train"
        files = files_at(root)
        if any(map(shard_of, files)):
            files = [file for file in files if not _BESIDE_SHARDS.fullmatch(file.name)]
        for file in files:
            check_regular(file)
        if not any(map(stored_size, files)):
            raise Unreadable("it is empty. Name a file or folder that holds the corpus.")
    return files


def without_papers(files: Sequence[Path]) -> list[Path]:
    """A dataset's README and licence are not its data. Among other prose, they are documents like the rest."""
    data = [file for file in files if not _PAPERS.fullmatch(file.name)]
    is_dataset = all(plain_suffix(file) in _RECORD_SUFFIXES or _split_in(file.name) for file in data)
    return data if data and is_dataset else list(files)


def check_one_split(name: str, root: Path, files: Sequence[Path]) -> None:
    """Refuses a folder whose files are named as a dataset's splits. Two words among many titles are not that."""
    splits = {file: _split_in(file.relative_to(root).as_posix()) for file in files if file != root}
    if sum(map(bool, splits.values())) <= len(splits) / 2:
        splits = {file: split for file, split in splits.items() if plain_suffix(file) in _RECORD_SUFFIXES}
    # Beside `test.jsonl`, the rest is the training set whatever it is called.
    is_plain = any(_SPLITS.get(file.name.partition(".")[0].lower(), "train") != "train" for file in splits)
    examples = {split: file for file, split in reversed(splits.items()) if split or is_plain}
    if len(examples) > 1:
        names = listed(sorted(file.relative_to(root).as_posix() for file in examples.values()))
        raise UsageError(
            f"{name} holds several splits, which would be mixed: {names}. Name one split's folder or file, "
            "or in a URL a pattern such as data/train-*."
        )


def files_at(path: Path) -> list[Path]:
    """The file itself, or those in and below it, without hidden files and run folders."""
    if is_archive(path):
        return _in_archive(path)
    if not path.is_dir():
        stored_size(path)
        return [path]
    if (path / "run.sqlite").exists():
        return []
    if is_saved_dataset(path):
        # Beside its data lie the caches of every `map` that was run on it.
        return [path / name for name in _saved_files(path)]
    found = []
    for entry in sorted(path.iterdir()):
        # A link to a folder may lead in a circle.
        if entry.name.startswith((".", "~$")) or entry.name == "dataset_dict.json":
            continue
        if entry.is_dir():
            found += [] if entry.is_symlink() else files_at(entry)
        elif entry.suffix.lower() == ".zip" and is_archive(entry):
            with reading(entry):
                found += _in_archive(entry)
        else:
            found.append(entry)
    return found


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def shard_of(file: Path) -> tuple[Path, int | None] | None:
    """If the file is one of a split's shards: a name for the split, and how many shards it says there are."""
    if not (shard := _SHARD.fullmatch(file.name)):
        return None
    count = int(shard["count"]) if shard["count"] else None
    if shard["split"] in (None, "data"):
        return Path(os.path.normpath(file.parent.absolute())), count
    return file.with_name(shard["split"] + shard["suffix"]), count


def missing_shards(name: str, files: Sequence[Path], *, in_folder: bool) -> list[str]:
    """If the files' names say that a split has more shards: a remark if the user chose these, and else a refusal."""
    splits = defaultdict(list)
    for file in files:
        splits[shard_of(file)].append(file)
    remarks = []
    for shard, found in splits.items():
        if shard and (shard[1] or 0) > len(found):
            if in_folder and not any((folder / CHOSEN).exists() for folder in found[0].parents):
                raise UsageError(
                    f"{name} has {shard[1]} shards such as {found[0].name}, and only {len(found)} of them are there. "
                    "Add the others. To audit a part, name its files."
                )
            remarks.append(f"{name} has {shard[1]} shards, and only {len(found)} of them are audited.")
    return remarks


def check_size(file: Path) -> Path:
    with reading(file):
        check_regular(file)
        if stored_size(file) > limits.MAX_FILE_BYTES:
            raise Unreadable(f"it is over the limit of {limits.MAX_FILE_BYTES:,} bytes. Split it.")
    return file


def check_regular(file: Path) -> None:
    if file.exists() and not stat.S_ISREG(file.stat().st_mode):
        raise Unreadable("it is a pipe, a device or a folder. Save the data as a file, and name that.")


def digest_of(file: Path) -> bytes:
    with reading(file):
        check_regular(file)
        with open_stored(file) as stream:
            return hashlib.file_digest(stream, "sha256").digest()


def bytes_in(files: Iterable[Path]) -> int:
    try:
        return sum(map(stored_size, files))
    except (OSError, Unreadable):  # Reading will say what is wrong.
        return 0


class TrainingFiles:
    """The files on which an n-gram model is trained. Each is one document, whatever its format."""

    def __init__(self, path: str | Path) -> None:
        self._path = root = Path(path).expanduser()
        if not str(path) or not root.exists():
            raise UsageError(f"There is no file or folder {str(path)!r} to train on. Check the path.")
        with reading(root):
            self.files = [file for file in files_at(root) if stored_size(file)]
        if not self.files:
            raise self._no_text()

    def fingerprint(self) -> str:
        """Depends on the contents alone, so that a folder can be moved."""
        return hashlib.sha256(b"".join(sorted(map(_unpacked_digest, self.files)))).hexdigest()

    def texts(self) -> list[str]:
        """With `\\n` line ends. Binary files are left out."""
        texts = [text.replace("\r\n", "\n").replace("\r", "\n") for text in map(_text, self.files) if text.strip()]
        if not texts:
            raise self._no_text()
        return texts

    def _no_text(self) -> UsageError:
        return UsageError(f"{str(self._path)!r} holds no text to train on. Name a text file, or a folder of them.")


def _split_in(name: str) -> str:
    """The word nearest the end counts: `train_data/test.jsonl` is a test set."""
    return next((_SPLITS[word] for word in reversed(re.findall("[a-z]+", name.lower())) if word in _SPLITS), "")


def _saved_files(folder: Path) -> list[str]:
    try:
        return [Path(each["filename"]).name for each in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (ValueError, KeyError, TypeError):
        raise Unreadable("its state.json does not list its data. Save it again with save_to_disk.") from None


def _in_archive(archive: Path) -> list[Path]:
    """The directory states each file's size, and no more is ever read from it."""
    inside = members(archive)
    limits.check_unpacked_size(sum(info.file_size for info in inside), archive.stat().st_size)
    return [archive / info.filename for info in inside]


def _unpacked_digest(file: Path) -> bytes:
    digest = hashlib.sha256()
    with reading(file):
        for chunk in read_bytes(file):
            digest.update(chunk)
    return digest.digest()


def _text(file: Path) -> str:
    with reading(file):
        try:
            return "".join(TextFile(file)).removeprefix("\ufeff")
        except Binary:
            return ""
        except NotText:
            raise Unreadable("its encoding is mixed or unknown. Save it as UTF-8.") from None
