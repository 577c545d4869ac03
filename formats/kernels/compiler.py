"""Compiles kernels with Numba, and loads them from the cache."""

import fcntl
import functools
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Self, get_args, get_origin

import numba
from numba import types
from numba.extending import intrinsic

from . import cache

# Kernels allocate nothing, so they need no reference counts (`_nrt`) and raise no division error.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_lock = threading.Lock()


class CacheLocator:
    """Tells Numba the directory of the kernel that is being loaded. It may be read-only."""

    directory = Path()

    def __init__(self) -> None:
        self._path = str(self.directory)

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> Self:
        return cls()

    def ensure_cache_path(self) -> None:
        """Do nothing: `cache.create_entry` has made the directory."""

    def get_cache_path(self) -> str:
        return self._path

    def get_source_stamp(self) -> int:
        return 0  # The directory's name is the hash of the source.

    def get_disambiguator(self) -> str:
        return "0"


def load_kernel(function: Callable[..., Any], key: str) -> Callable[..., Any]:
    """Return `function` compiled, from the cache entry `key`, which is filled if it is missing."""
    with _lock:
        if directory := cache.find_entry(key):
            try:
                return _compile_kernel(function, directory)
            except Exception:  # The entry is corrupt, as after a power failure.
                for path in cache.create_entry(key).iterdir():
                    path.unlink(missing_ok=True)
        directory = cache.create_entry(key)
        with open(directory / "lock", "w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            is_cached = (directory / cache.COMPLETE_MARKER).exists()
            compiled = _compile_kernel(
                function if is_cached else _link_callees(function), directory
            )
            (directory / cache.COMPLETE_MARKER).touch()
        return compiled


def _compile_kernel(function: Callable[..., Any], directory: Path) -> Callable[..., Any]:
    # The setting is global, and a library user's own Numba functions must not see it.
    CacheLocator.directory, locators = directory, numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{CacheLocator.__name__}"
    try:
        compiled: Callable[..., Any] = numba.njit(
            _build_signature(function), cache=True, **OPTIONS
        )(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = locators
    return compiled


def _link_callees(function: Any) -> Callable[..., Any]:
    """Return a copy of `function` that sees the compiled form of each function that it calls."""
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(namespace.get(name), FunctionType):
            namespace[name] = _compile_callee(namespace[name])
    linked = FunctionType(function.__code__, namespace)
    linked.__annotations__ = function.__annotations__
    return linked


@functools.cache
def _compile_callee(function: Any) -> Any:
    """Compile an `inline` function, or wrap the emitter of an `intrinsic`."""
    signature = _build_signature(function)
    if not hasattr(function, "emit"):
        options = {"forceinline": True, "no_cpython_wrapper": True, **OPTIONS}
        return numba.njit(signature, **options)(_link_callees(function))

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        operands = [
            context.make_array(kind)(context, builder, arg)
            if isinstance(kind, types.Array)
            else arg
            for kind, arg in zip(signature.args, args, strict=True)
        ]
        result = function.emit(context, builder, *operands)
        return context.get_dummy_value() if result is None else result

    def define_intrinsic(*_: Any) -> Any:
        return signature, generate_code

    parameters = [inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_ONLY)]
    parameters += inspect.signature(function).parameters.values()
    define_intrinsic.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(define_intrinsic)


def _build_signature(function: Callable[..., Any]) -> Any:
    *parameter_types, result_type = map(_convert_annotation, function.__annotations__.values())
    return result_type(*parameter_types)


def _convert_annotation(annotation: Any) -> Any:
    """Return the Numba type of a scalar, a tuple, or an array type from `arrays`."""
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types(tuple(map(_convert_annotation, get_args(annotation))))
    if get_origin(annotation) is Annotated:
        _, element, *flags = get_args(annotation)
        return types.Array(getattr(types, element), 1, "C", readonly="readonly" in flags)
    return {int: types.int64, bool: types.boolean, None: types.none}[annotation]
