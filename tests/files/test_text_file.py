import gzip
import io

import pytest

from prober.files.text import Binary, NotText, TextFile, read_unicode
from prober_providers.errors import UsageError

POLISH = "imię;miasto\nŁukasz;Łódź\nMałgorzata;Gdańsk\n"


class Trickle(io.RawIOBase):
    """A pipe whose writer pauses after every byte."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:1])


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "ok 😀\n",
        "BMI,age\n22,40\n",
        "BMI,Größe\n22,180\n",
        "ID3,MZ\né,1\n",
        "\x1b[31mred\x1b[0m\n",
        "a\x01b\x01é\n",
        "a,b\n1,2\n\x1a",
        "a,b\n" + "1,2\n" * 100 + "3,\0\n",
        '<meta charset="windows-1251">é\n',
        "+AGEAYgBj-\n",
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_valid_utf8_is_read_as_it_is(saved, text):
    file = TextFile(saved(text.encode()))
    assert ("".join(file), file.encoding, file.guess) == (text, "utf-8", None)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_may_come_late(saved, pack):
    text = "".join(f"{number};plain\n" for number in range(200_000)) + POLISH
    file = TextFile(saved(pack(text.encode("cp1250"))))
    assert ("".join(file), file.guess) == (text, "cp1250")


def test_a_heading_is_not_taken_for_the_signature_of_a_picture(saved):
    assert "".join(TextFile(saved(("BMI;" + POLISH).encode("cp1250")))) == "BMI;" + POLISH


def test_a_character_may_straddle_two_chunks(saved):
    assert "".join(TextFile(saved(("a" + "😀" * 300_000).encode()))) == "a" + "😀" * 300_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_pipe_may_pause_inside_a_character(encoding):
    text = "\ufeff" + POLISH
    file = TextFile(io.BufferedReader(Trickle(text.encode(encoding))))
    assert ("".join(file), file.encoding, file.guess) == (text, encoding, None)


def test_a_named_encoding_is_no_guess(saved):
    file = TextFile(saved(POLISH.encode("iso8859-2")), "Latin2")
    assert ("".join(file), file.guess) == (POLISH, None)
    with pytest.raises(UsageError, match="no encoding 'hex'"):
        TextFile(saved(b""), "hex")


def test_where_nothing_fits_the_error_names_the_flag(saved):
    with pytest.raises(Binary, match="--encoding"):
        list(TextFile(saved(bytes(range(256)))))
    with pytest.raises(NotText, match=r"not valid utf-8.*--encoding"):
        list(TextFile(saved("é\n".encode() * 400_000 + b"caf\xe9 noir\n")))


def test_a_file_that_must_be_unicode_is_not_guessed_at(saved):
    assert read_unicode(saved(POLISH.encode("utf-16"))) == POLISH
    with pytest.raises(NotText, match="Save it as UTF-8"):
        read_unicode(saved(POLISH.encode("cp1250")))
