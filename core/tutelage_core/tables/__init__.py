"""The one reader of users' files.

`sources` turns a path, glob, folder or Hub address into parts; `formats` opens each part as a table
(`delimited`, `documents`, `workbooks`); `columns` says which cells are text and label; `reading` joins them.
"""

from tutelage_core.tables.ernie import ErnieFolder, read_vocabulary
from tutelage_core.tables.reading import content_digest, read_records, read_texts
from tutelage_core.tables.records import Record, Row, Source, TableOptions

__all__ = [
    "ErnieFolder",
    "Record",
    "Row",
    "Source",
    "TableOptions",
    "content_digest",
    "read_records",
    "read_texts",
    "read_vocabulary",
]
