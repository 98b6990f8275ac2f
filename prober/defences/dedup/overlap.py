"""Which training records hold an item of a benchmark or held-out set. All are added before any is judged."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import replace

from prober.defences.dedup.examples import Example, beside_question
from prober.defences.dedup.items import ItemIndex
from prober.defences.dedup.report import FoundItem, Overlap, Place
from prober.files.records import Record
from prober.pii import PiiFinder, mask
from prober.pii.matches import replaced

_GENERIC_RECORDS, _GENERIC_SHARE = 10, 0.01
_LISTED_PLACES = 100

_TABLES = """
CREATE TABLE matches (number INTEGER, item INTEGER, start INTEGER, is_sure INTEGER, is_new INTEGER, place TEXT,
    PRIMARY KEY (number, item)) WITHOUT ROWID;
CREATE INDEX by_item ON matches (item, number);
"""


class OverlapSearch:
    def __init__(self, database: sqlite3.Connection, read_items: Callable[[], Iterator[Record]]) -> None:
        database.executescript(_TABLES)
        self._database, self._read_items = database, read_items
        self._index = ItemIndex(read_items())
        self._different, self._generic = 0, set[int]()

    def add(self, number: int, record: Record, example: Example, *, is_new: bool) -> None:
        self._different += is_new
        texts = [text.value for text in example.texts]
        given, choices = ([], []) if record.text_field else beside_question(record)
        matches = self._index.held_by("\n".join([*(text for text in given + choices if text not in texts), *texts]))
        self._database.executemany(
            "INSERT INTO matches VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (number, item) DO UPDATE SET is_sure = max(is_sure, excluded.is_sure)",
            ((number, *match, is_new, json.dumps([record.file, record.line])) for match in matches),
        )

    def forget_generic(self) -> None:
        """A doubtful match that many different records have is a stock phrase, and no leak."""
        before = self._items_found()
        self._database.execute(
            "DELETE FROM matches WHERE NOT is_sure AND (item, start) IN "
            "(SELECT item, start FROM matches WHERE NOT is_sure GROUP BY item, start HAVING sum(is_new) > ?)",
            (max(_GENERIC_RECORDS, _GENERIC_SHARE * self._different),),
        )
        self._generic = before.keys() - self._items_found().keys()

    def is_contaminated(self, number: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM matches WHERE number = ?", (number,)).fetchone())

    def report(self, finder: PiiFinder, *, show_pii: bool) -> Overlap:
        counts, found, generic = self._items_found(), [], []
        for number, item in enumerate(self._read_items() if counts or self._generic else ()):
            if number in self._generic:
                generic.append(Place(item.file, item.line))
            if number in counts:
                query = "SELECT place FROM matches WHERE item = ? ORDER BY number LIMIT ?"
                places = (Place(*json.loads(row)) for (row,) in self._database.execute(query, (number, _LISTED_PLACES)))
                each = FoundItem(item.file, item.line, item.id, item.text, counts[number], tuple(places))
                masked_id = each.id and replaced(each.id, finder.find(each.id), mask)
                found.append(each if show_pii else replace(each, id=masked_id, text=None))
        short, common = self._index.too_short, self._generic
        return Overlap(self._index.total, len(short), len(common), tuple(found), tuple(short), tuple(generic))

    def _items_found(self) -> dict[int, int]:
        return dict(self._database.execute("SELECT item, count(*) FROM matches GROUP BY item"))
