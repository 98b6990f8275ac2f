import pickle

import pytest
from huggingface_hub import snapshot_download

from prober.defences import NameModel, PiiFinder, Redactor, redact
from prober.errors import UsageError


@pytest.fixture(scope="session")
def finder():
    files = ["*.json", "*.txt", "model.safetensors"]
    return PiiFinder(detectors=[NameModel(snapshot_download("dslim/bert-base-NER", allow_patterns=files))])


def test_names_are_replaced_as_whole_words_however_the_stream_is_cut(finder):
    text = "I spoke to Oluwaseun Przybylski-Hart in Paris.\nIt is John F. Kennedy's, says Ann Lee ann.lee@corp.org"
    clean = "I spoke to [NAME] in Paris.\nIt is [NAME]'s, says [NAME] [EMAIL]"
    assert redact(text, pickle.loads(pickle.dumps(finder))) == "".join(Redactor(finder).stream(text)) == clean
    assert "name" in finder.kinds


def test_names_are_found_all_along_a_line_longer_than_the_model_reads(finder):
    sentence = "The parcel was late again, and so {} asked for a refund of the full price. "
    assert redact(sentence.format("Maria Gonzalez") * 36, finder) == sentence.format("[NAME]") * 36


def test_a_model_that_cannot_find_names_is_refused(folder, tmp_path):
    with pytest.raises(UsageError, match="no label for people"):
        NameModel(str(folder))
    with pytest.raises(UsageError, match="could not be loaded"):
        NameModel(str(tmp_path))
