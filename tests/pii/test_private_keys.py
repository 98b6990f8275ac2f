import base64
import json
import textwrap
from random import Random

import pytest

from prober.defences import Redactor, redact


def pem(label="RSA PRIVATE KEY", size=1190, headers=()):
    body = textwrap.wrap(base64.b64encode(Random(size).randbytes(size)).decode(), 64)
    return "\n".join([f"-----BEGIN {label}-----", *headers, *body, f"-----END {label}-----"])


def streamed(text, size):
    return "".join(Redactor().stream(text[at : at + size] for at in range(0, len(text), size)))


KEYS = {
    **{
        label: pem(label) for label in ("PRIVATE KEY", "EC PRIVATE KEY", "OPENSSH PRIVATE KEY", "ENCRYPTED PRIVATE KEY")
    },
    "headers": pem(headers=["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A1B2C3D4E5F6071", ""]),
    "pgp": pem("PGP PRIVATE KEY BLOCK", 1155, ["Version: GnuPG v2", ""]).replace("\n-----END", "\n=abcd\n-----END"),
    "ssh2": pem("SSH2 ENCRYPTED PRIVATE KEY").replace("-----B", "---- B").replace("Y-----", "Y ----"),
    "escaped": pem().replace("\n", "\\n"),
    "escaped twice": pem().replace("\n", "\\\\r\\\\n").replace("/", "\\\\/"),
    "indented": pem().replace("\n", "\r\n        "),
    "quoted": pem().replace("\n", "\n> "),
    "on one line": pem().replace("\n", " "),
    "cut short": pem()[:690],
    "cut in its first line": pem()[:44],
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_private_key_is_removed_whole(key):
    text = f"Here it is: {key}\nThanks for the help"
    assert redact(text) == streamed(text, 1) == "Here it is: [KEY]\nThanks for the help"


def test_what_parts_the_lines_of_a_key_stays():
    lines = pem().splitlines()
    assert json.loads(redact(json.dumps(lines))) == ["[KEY]"] * len(lines)
    log = "".join(f"12:00:01 INFO app: {line}\n" for line in lines)
    assert redact(log) == streamed(log, 50) == "12:00:01 INFO app: [KEY]\n" * len(lines)


def test_a_key_that_is_cut_short_takes_nothing_of_the_next_record():
    lines = "".join(json.dumps({"text": text}) + "\n" for text in (pem()[:300], "Hello there", pem()))
    assert [json.loads(line)["text"] for line in redact(lines).splitlines()] == ["[KEY]", "Hello there", "[KEY]"]


def test_a_mention_of_the_armour_stays_and_holds_little_back():
    text = "It starts with -----BEGIN PRIVATE KEY----- and goes on. " + "Then more words follow. " * 30
    assert Redactor().feed(text) == text


def test_a_key_too_long_to_hold_back_is_still_removed():
    redactor, key = Redactor(), pem(size=120_000)
    assert redactor.feed(key[:100_000]) == "[KEY]"
    assert (redactor.feed(key[100_000:]) + redactor.flush()).replace("[KEY]", "").strip() == ""
