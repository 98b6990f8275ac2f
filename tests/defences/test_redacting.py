"""A redacted copy keeps no value that a heading or a schema gives away, and nothing else is damaged."""

import json

import pyarrow
import pyarrow.parquet
import pytest

from prober.defences import PiiFinder, redact, scan
from prober.defences.pii_files import Redaction, files_to_search, findings, open_to_search


def copied(path):
    Redaction(PiiFinder()).copy(path, out := path.with_name(f"clean-{path.name}"))
    return out


def found_in(path):
    files = (open_to_search(file, None) for file in files_to_search(path))
    return [each.match.text for file in files for batch in findings(file, PiiFinder()) for each in batch]


def test_the_names_of_classes_are_redacted_and_stay_apart(tmp_path):
    datasets = pytest.importorskip("datasets")
    names = ["Greta Voss", "Tom Hale"]
    data = datasets.Dataset.from_dict({"author": [0, 1]}, datasets.Features(author=datasets.ClassLabel(names=names)))
    data.save_to_disk(tmp_path / "saved")
    data.to_parquet(tmp_path / "one.parquet")
    assert found_in(tmp_path / "one.parquet") == names
    folder, file = copied(tmp_path / "saved"), copied(tmp_path / "one.parquet")
    features = datasets.Features.from_arrow_schema(pyarrow.parquet.read_schema(file))
    assert (
        features["author"].names == datasets.load_from_disk(folder).features["author"].names == ["[NAME]", "[NAME_2]"]
    )
    assert not any(b"Voss" in each.read_bytes() for each in (file, *folder.iterdir()))


@pytest.mark.parametrize("padding", [0, 300_000])
def test_the_columns_of_a_table_in_json_are_cues(tmp_path, padding):
    table = {"columns": ["customer_name", "phone", "item"], "data": [["Greta Voss", "4158632277", "Blue Lamp"]]}
    (path := tmp_path / "split.json").write_text(json.dumps(table, indent=1).replace("\n", " " * padding + "\n", 1))
    clean = table | {"data": [["[NAME]", "[PHONE]", "Blue Lamp"]]}
    assert json.loads(copied(path).read_text()) == clean
    assert redact(f"Result: {json.dumps(table)}") == f"Result: {json.dumps(clean)}"


def test_the_key_of_a_map_is_a_cue(tmp_path):
    maps = pyarrow.array([[("customer_name", "Greta Voss"), ("item", "Lamp")]], pyarrow.map_("string", "string"))
    pyarrow.parquet.write_table(pyarrow.table({"m": maps}), path := tmp_path / "map.parquet")
    assert pyarrow.parquet.read_table(copied(path))["m"].to_pylist() == [
        [("customer_name", "[NAME]"), ("item", "Lamp")]
    ]


def test_a_number_that_was_written_as_a_float_goes_whole(tmp_path):
    (path := tmp_path / "in.csv").write_text("text,phone\nHello,4158632277.0\nBye,\nAgain,4158632279.0\n")
    assert copied(path).read_text() == "text,phone\nHello,[PHONE]\nBye,\nAgain,[PHONE]\n"


@pytest.mark.parametrize("text", ["已为John Carver订票", "Carverさん", "Carver님"])
def test_a_name_is_found_where_it_touches_another_script(text):
    record = json.dumps({"customer_name": "John Carver", "text": f"{text} McCarver"}, ensure_ascii=False)
    clean = text.replace("John ", "").replace("Carver", "[NAME]")
    assert json.loads(redact(record)) == {"customer_name": "[NAME]", "text": f"{clean} McCarver"}
    assert [match.kind for match in scan(record)] == ["name", "name"]


@pytest.mark.parametrize(
    "text",
    ["x@self.wq", "q@k.transpose(-2, -1)", "w@np.linalg.inv(m)", "y = hidden@layer.weight", "It takes 3 Days Drive."],
)
def test_code_and_durations_are_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize("address", ["ann@gmail.con", "a@acme.local", "a@x.io", "a@corp.org.Thanks"])
def test_an_address_with_an_odd_ending_is_still_one(address):
    assert redact(address) == "[EMAIL]"
