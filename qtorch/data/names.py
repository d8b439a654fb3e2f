"""What a data module calls its targets and their classes."""

from collections.abc import Iterable
from typing import Any

from qtorch.data.series.module import Series
from qtorch.data.table import Table


def target_names(data: Any) -> list[str]:
    """The columns that are predicted. Data without columns have none."""
    if isinstance(data, Series):
        return data.layout.targets
    has_columns = isinstance(data, Table) and data.input_files()  # and no built-in example
    return data.targets if has_columns else []


def class_names(data: Any) -> list[list[str]]:
    """For each target, its classes in the order of their labels; none if they are unknown.

    A table has them in its `schema`, and any other data module may list them as `classes`.
    """
    if isinstance(data, Table) and data.schema.get("classes"):
        by_target = [data.schema["classes"], *data.schema.get("further_classes", ())]
        return [list(map(str, classes)) for classes in by_target]
    classes = getattr(data, "classes", None)
    return [list(map(str, classes))] if isinstance(classes, Iterable) else []
