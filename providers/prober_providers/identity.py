"""The fingerprint under which a model's replies may be reused."""

from hashlib import sha256

import orjson


def fingerprint(*parts: object) -> str:
    """A digest of JSON values that does not depend on the order of their keys."""
    return sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()
