"""The named values of a split's examples. They are stored in the index, or are fields of the template that keys fit."""

import re

import numpy as np

from cropfeed.errors import Error
from cropfeed.records.index import Index, ValueType, value_columns
from cropfeed.records.manifest import Provenance
from cropfeed.records.templates import Template, apply_inside_split_folders, split_of_path, template_of_keys

_POSITION = re.compile(r"#\d{8,}$")
_ARRAY_NAME = re.compile(r"(\.[\w*]+):[^{}]*$")
"""In `gt/{id}.mat:label`, the name of the array is no part of the template."""
_ARRAY_TYPES = {"int64": np.int64, "float32": np.float32, "text": object}


class NamedValues:
    def __init__(self, index: Index, stored: dict[str, ValueType], source: Provenance) -> None:
        self._index, self._stored, self._columns = index, stored, value_columns(stored)
        texts = [*source.pairing.get("input", ()), *filter(None, [source.pairing.get("target")])]
        if "axes" in source.options:
            texts = list(dict.fromkeys(_ARRAY_NAME.sub(r"\1", text) for text in texts))
        # Without a field, these options may name something other than paths, such as columns.
        templates = [Template.parse(text) for text in texts] if any("{" in text for text in texts) else []
        self._template = template_of_keys(templates) if templates else None
        self._inside_split_folders = not source.added_as and apply_inside_split_folders(templates)
        self.types: dict[str, ValueType] = (self._template.value_types if self._template else {}) | stored

    def read(self, name: str, examples: np.ndarray) -> np.ndarray:
        kind = self.types[name]
        if name not in self._stored:
            return self._fields(name, self._index.keys(examples))
        number = self._columns[kind].index(name)
        if kind == "text":
            return np.array(self._index.texts(examples, number), object)
        return self._index.rows[f"values/{kind}"][examples, number]

    def _fields(self, name: str, keys: list[str]) -> np.ndarray:
        assert self._template
        found = []
        for key in keys:
            path = _POSITION.sub("", key)
            path = path.partition("/")[2] if self._inside_split_folders and split_of_path(path) else path
            if (fields := self._template.match(path)) is None:
                raise Error(f"The key {key} does not fit {self._template.text}, so it has no value for {name}.")
            found.append(self._template.value_of(name, fields[name]))
        return np.array(found, _ARRAY_TYPES[self.types[name]])
