"""Keeps a terminal from obeying users' text. Every error, log line and table passes through `printable`."""

import logging
import re

# Control characters but for tab and LF, and the marks that reverse the direction of what follows.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)


def _make_printable(record: logging.LogRecord) -> bool:
    if _OBEYED.search(message := record.getMessage()):
        record.msg, record.args = printable(message), ()
    return True


logging.getLogger("tutelage").addFilter(_make_printable)
