"""Rows as Arrow tables, and one type for each column across many of them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from tutelage_core.errors import DataError
from tutelage_core.tables.json_text import as_string
from tutelage_core.tables.records import Rows


def names_in(batch: Rows) -> dict[str, None]:
    return dict.fromkeys(chain.from_iterable(batch) if isinstance(batch, list) else batch.column_names)


def arrow_table(batch: Rows) -> Any:
    import pyarrow as pa

    def column(values: list[Any]) -> Any:
        try:
            array = pa.array(values)
            return pa.nulls(len(array)) if array.type == pa.struct([]) else array  # Parquet has no `{}`
        except (pa.ArrowException, OverflowError):  # a column of several types
            return pa.array([None if value is None else as_string(value) for value in values])

    if not isinstance(batch, list):
        return batch
    return pa.table({name: column([row.get(name) for row in batch]) for name in names_in(batch)})


def blank_table(names: Iterable[str]) -> Any:
    return arrow_table([dict.fromkeys(names)]).slice(0, 0)


class ArrowColumns:
    """Finds for each column a type that holds the values of all the tables that it has seen."""

    def __init__(self) -> None:
        self._seen: dict[str, list[Any]] = defaultdict(list)

    def see(self, table: Any) -> None:
        for field in table.schema:
            self._seen[field.name] += [field] * (field not in self._seen[field.name])

    def schema(self) -> Any:
        import pyarrow as pa

        def widest(fields: list[Any]) -> Any:
            try:
                schemas = [pa.schema([each]) for each in fields]
                return pa.unify_schemas(schemas, promote_options="permissive")[0].with_nullable(True)
            except pa.ArrowException:
                return fields[0].with_type(pa.string()).with_nullable(True)

        return pa.schema(map(widest, self._seen.values()))


def widened(table: Any, schema: Any) -> Any:
    import pyarrow as pa

    def column(field: Any) -> Any:
        values = table[field.name] if field.name in table.schema.names else pa.nulls(len(table))
        try:
            return values.cast(field.type)
        except pa.ArrowException as error:
            raise DataError(
                f"Column {field.name!r} does not fit Parquet ({error}). Write JSON Lines or CSV."
            ) from error

    return pa.table(list(map(column, schema)), schema=schema)
