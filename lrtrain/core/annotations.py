"""Read annotations without failing on names that are imported only under `TYPE_CHECKING`.

Python 3.14 evaluates annotations lazily, so such names are legal there. Each becomes a
`ForwardRef`. This is the only module that depends on the Python version for annotations.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

ANNOTATION_ATTRIBUTES = frozenset(
    {
        "__annotate__",
        "__annotate_func__",
        "__annotations__",
        "__annotations_cache__",
        "__classdictcell__",
    }
)
"""The class attributes in which the interpreter stores or caches annotations."""

if sys.version_info >= (3, 14):
    import annotationlib

    _FORMAT = annotationlib.Format.FORWARDREF

    def get_signature(function: Callable[..., Any], **options: Any) -> inspect.Signature:
        """Return the signature of `function`, with the `options` of `inspect.signature`."""
        return inspect.signature(function, annotation_format=_FORMAT, **options)

    def get_annotations(owner: Any) -> dict[str, Any]:
        """Return the annotations of the class or function `owner`."""
        return annotationlib.get_annotations(owner, format=_FORMAT)

    def evaluate_attribute(owner: Any, name: str) -> Any:
        """Return the lazy attribute `name` of `owner`, a type alias or a type variable."""
        evaluate = getattr(owner, f"evaluate_{name}")
        return evaluate and annotationlib.call_evaluate_function(evaluate, _FORMAT)

else:
    get_signature = inspect.signature
    get_annotations = inspect.get_annotations

    def evaluate_attribute(owner: Any, name: str) -> Any:
        return getattr(owner, f"__{name}__")
