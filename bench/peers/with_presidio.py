"""Presidio's default analyzer on a JSON list of texts. It has no recognizer of addresses, so its places stand in."""

import json
import sys

from presidio_analyzer import AnalyzerEngine

KINDS = {"PERSON": "name", "LOCATION": "address"}

if __name__ == "__main__":
    analyzer = AnalyzerEngine()
    results = (analyzer.analyze(text, language="en", entities=list(KINDS)) for text in json.load(sys.stdin))
    json.dump([[(KINDS[each.entity_type], each.start, each.end) for each in found] for found in results], sys.stdout)
