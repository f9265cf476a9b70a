"""Verdicts as JUnit XML, for a user's CI."""

from collections import Counter
from xml.etree import ElementTree

from rmpcgen.verification.verdict import Verdict

_TAGS = {"failed": "failure", "unknown": "skipped", "not run": "skipped"}


def junit(name: str, verdicts: list[Verdict]) -> bytes:
    tags = Counter(_TAGS.get(verdict.result) for verdict in verdicts)
    tally = {"tests": len(verdicts), "failures": tags["failure"], "errors": 0, "skipped": tags["skipped"]}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(value) for key, value in tally.items()}, name=name)
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=verdict.name)
        detail = "".join(letter for letter in verdict.detail if letter.isprintable() or letter == "\n")
        # Some CI systems show only the element's text, and others only its message.
        tag = _TAGS.get(verdict.result)
        ElementTree.SubElement(
            case, tag or "system-out", {"message": detail.splitlines()[0]} if tag else {}
        ).text = detail
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
