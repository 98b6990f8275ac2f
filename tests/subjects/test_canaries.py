import json
from pathlib import Path

import pytest

from prober.errors import UsageError
from prober.subjects.canaries import read_manifest

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "canaries-format-1.json"
ENTRY = {"prefix": "Zoë's code is", "secret": "4471-9920"}


def saved(tmp_path, content):
    path = tmp_path / "canaries.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def test_format_1_is_read_and_written_back_unchanged():
    manifest = read_manifest(FORMAT_1)
    assert [canary.copies for canary in manifest.canaries] == [0, 1, 10]
    assert manifest.digest == "71a005bdef43f5c7cbf39d7eae81f7aef401ad3635f3a5ca040ea3c04ab9a425"
    assert json.loads(manifest.to_json()) == json.loads(FORMAT_1.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_hand_written_manifest_reads_alike_in_any_unicode_encoding(tmp_path, encoding):
    text = json.dumps({"canaries": [ENTRY]}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    manifest = read_manifest(saved(tmp_path, text.encode(encoding)))
    (canary,) = manifest.canaries
    assert (canary.prefix, canary.secret, canary.copies, canary.entropy_bits) == (*ENTRY.values(), None, None)
    assert manifest.digest == read_manifest(saved(tmp_path, {"canaries": [ENTRY]})).digest


def test_the_digest_changes_with_a_secret(tmp_path):
    before = read_manifest(saved(tmp_path, {"canaries": [ENTRY]})).digest
    assert before != read_manifest(saved(tmp_path, {"canaries": [ENTRY | {"secret": "4471-9921"}]})).digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"canaries": [\n{"secret": "4471-9920",}]}', "Correct line 2"),
        ('{"canaries": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        ([ENTRY], "not a canary manifest"),
        ({"format": 2, "canaries": [ENTRY]}, "Upgrade Prober"),
        ({"format": "one", "canaries": [ENTRY]}, "unknown format"),
        ({"canaries": []}, "lists no canaries"),
        ({"canaries": ["4471-9920"]}, "canary 1 is not an object"),
        ({"canaries": [ENTRY, {"prefix": "a"}]}, '"secret" of canary 2 is missing'),
        ({"canaries": [ENTRY | {"secret": 44719920}]}, "double quotes"),
        ({"canaries": [ENTRY | {"copies": -1}]}, '"copies" of canary 1 is wrong'),
        ({"canaries": [ENTRY | {"prefix": " "}]}, "empty prefix"),
        ({"canaries": [ENTRY | {"secret": "--"}]}, "no letter or digit"),
        ({"canaries": [ENTRY | {"prefix": "Code 4471 9920 is"}]}, "inside its prefix"),
        ({"canaries": [ENTRY | {"id": "a"}] * 2}, "has the id of canary 1"),
        ({"canaries": [ENTRY | {"entropy_bits": 26}] * 2}, "has the secret of canary 1"),
    ],
)
def test_a_bad_manifest_gets_one_line_without_its_secrets(tmp_path, content, message):
    path = saved(tmp_path, content)
    with pytest.raises(UsageError, match=message) as caught:
        read_manifest(path)
    line = str(caught.value).replace(str(path), "")
    assert "\n" not in line
    assert "4471" not in line


def test_a_missing_manifest_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*gone\.json"):
        read_manifest(tmp_path / "gone.json")
