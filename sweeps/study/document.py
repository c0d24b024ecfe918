"""Reading YAML within limits, with the location of each value."""

import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from reprlib import repr as abbreviate
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lrtrain.core.errors import InputError
from lrtrain.core.parameters import Parameter
from sweeps.core.decoding import decode_text
from sweeps.core.messages import join_sentences

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 200_000
"""With every alias expanded."""

_DUPLICATE_KEY_MESSAGE = (
    "this key is given twice; keep one, and write several values as a list: [1, 2]"
)
_DEPTH_MESSAGE = f"values are nested more than {MAX_DEPTH} deep, or an alias contains itself"


class _TextConstructor(SafeConstructor):
    """Keeps a date as the text that the user wrote."""

    def construct_date_text(self, node: ScalarNode) -> Any:
        self.construct_yaml_timestamp(node)  # rejects an impossible date
        return node.value


_TextConstructor.add_constructor(
    "tag:yaml.org,2002:timestamp", _TextConstructor.construct_date_text
)


@dataclass(frozen=True)
class Item:
    """A value of a study, and its location for error messages."""

    value: Any
    origin: str
    path: str = ""
    node: Node | None = None
    directory: Path = Path()
    """The base of a relative path in it."""

    def raise_error(self, reason: object) -> NoReturn:
        """Raise InputError with its location and `reason`."""
        line = f", line {self.node.start_mark.line + 1}" if self.node else ""
        path = f", {self.path}" if self.path else ""
        location = f"{self.origin}{line}{path}: " if self.origin else ""
        raise InputError(f"{location}{reason}") from None

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add its location to an InputError."""
        try:
            yield
        except InputError as error:
            self.raise_error(error)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    @property
    def is_list(self) -> bool:
        dimension_count = getattr(self.value, "ndim", 0)  # a descriptor, if the value is a class
        is_array = isinstance(dimension_count, int) and dimension_count > 0
        return is_array or isinstance(self.value, list | tuple | range)

    def iterate_elements(self) -> Iterator["Item"]:
        """Yield the items of a list, or else this item itself."""
        if not self.is_list:
            yield self
            return
        nodes = self.node.value if isinstance(self.node, SequenceNode) else None
        for index, value in enumerate(self.value):
            yield replace(
                self, value=value, path=f"{self.path}[{index}]", node=nodes and nodes[index]
            )

    def get_entries(self) -> dict[str, "Item"]:
        """Return a mapping's items by lower-case, underscored key, or raise InputError."""
        return self._index_entries(lambda key: str(key).strip().lower().replace("-", "_"))

    def get_named_entries(self) -> dict[str, "Item"]:
        """Return a mapping's items by their keys as written, or raise InputError."""
        return self._index_entries(str)

    def _index_entries(self, normalize: Callable[[Any], str]) -> dict[str, "Item"]:
        if not self.is_mapping:
            self.raise_error(f"expected keys with values, as in 'key: value'; found {self}")
        pairs = self.node.value if isinstance(self.node, MappingNode) else []
        nodes = {str(key.value): value for key, value in pairs}
        entries: dict[str, Item] = {}
        for raw_key, value in self.value.items():
            key = normalize(raw_key)
            is_plain = key.replace(".", "_").isidentifier() and len(key) <= 50
            path = ".".join(filter(None, (self.path, key if is_plain else repr(key[:50]))))
            item = replace(self, value=value, path=path, node=nodes.get(raw_key))
            if key in entries:
                item.raise_error(_DUPLICATE_KEY_MESSAGE)
            entries[key] = item
        return entries

    def parse_value(self, parameter: Parameter) -> Any:
        """Return the canonical value for `parameter`. Raise InputError if it is not allowed."""
        try:
            return parameter.validate_value(self.value)
        except InputError as error:
            has_comma = isinstance(self.value, str) and "," in self.value
            hint = "Write decimals as 0.5 and lists as [1, 2]" * has_comma
            self.raise_error(join_sentences(error, hint))

    def parse_line(self, max_length: int) -> str:
        """Return the value as one printable line of up to `max_length`, or raise InputError."""
        text = " ".join(str(self.value).split())
        is_scalar = not (self.is_list or self.is_mapping or self.value is None)
        has_controls = any(unicodedata.category(character) in ("Cc", "Cs") for character in text)
        if not is_scalar or has_controls or not 0 < len(text) <= max_length:
            self.raise_error(f"expected 1 to {max_length} printable characters; found {self}")
        return text

    def __str__(self) -> str:
        return "nothing" if self.value is None else abbreviate(self.value)


def read_study_text(path: Path) -> str:
    """Return the text of the study file `path`. Raise InputError if it cannot be read."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the study file: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path}: a study file may hold at most {MAX_BYTES // 1024} KiB; "
            "write long grids as {from, to, step}"
        )
    return decode_text(content, str(path), "save it as UTF-8")


def parse_yaml(text: str, origin: str) -> Item:
    """Return the document `text`, which errors call `origin`. Raise InputError if invalid."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _TextConstructor, MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):
            root = yaml.compose(text)
            if root is None:
                return Item(None, origin)
            _check_expansion(Item(None, origin, node=root))
            return Item(yaml.constructor.construct_document(root), origin, node=root)
    except MaxDepthExceededError:
        raise InputError(f"{origin}: {_DEPTH_MESSAGE}") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        tabs = "; indent with spaces, not tabs" if "'\\t'" in cause else ""
        raise InputError(f"{origin}{line}: this is not valid YAML: {cause}{tabs}") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise InputError(f"{origin}: this is not valid YAML: {error}") from None


def _check_expansion(root: Item) -> None:
    """Walk the document with its aliases expanded, before any object is constructed from it."""
    pending: list[tuple[Any, int]] = [(root.node, 1)]
    value_count = 0
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            root.raise_error(_DEPTH_MESSAGE)
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            keys = set()
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    Item(None, root.origin, node=key).raise_error("a key must be a plain word")
                if key.value in keys:
                    Item(None, root.origin, abbreviate(key.value), key).raise_error(
                        _DUPLICATE_KEY_MESSAGE
                    )
                keys.add(key.value)
                children.append(value)
        value_count += len(children)
        if value_count > MAX_VALUES:
            root.raise_error(f"with its aliases written out it has more than {MAX_VALUES:,} values")
        pending += [(child, depth + 1) for child in children]
