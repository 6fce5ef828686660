"""Decorators that compile hot loops with numba."""

import ast
import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba import extending
from numba.core import cgutils

_IMPORT_ROOT = Path(__file__).parents[1]

intrinsic: Callable[[Any], Any] = extending.intrinsic  # Typed, so that mypy accepts its uses.


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    # numba invalidates its cache when the defining file changes, but not when a callee's does.
    # The cache file is named after the function, so the name carries a checksum of every import.
    checksum = _compute_checksum(Path(function.__code__.co_filename))
    function.__qualname__ += f"_{checksum:08x}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # No cache directory is writable: compile every start.
        compiled.enable_caching()
    return cast(F, compiled)


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. It has no reference counts, so cannot allocate."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    # A call passes seven scalars for each array, which costs more than most of these bodies.
    return cast(F, numba.njit(error_model="numpy", forceinline=True, **options)(function))


@intrinsic
def prefetch(_typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch `array.flat[index]`, so that several cache misses overlap."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        # The flags select a read, maximum locality and the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.types.void(array, numba.types.intp), generate_code


@functools.cache
def _compute_checksum(module_path: Path) -> int:
    """Return the CRC-32 of a module and of its transitive imports within this package."""
    paths = [module_path]
    for path in paths:
        paths += [imported for imported in _find_imported_paths(path) if imported not in paths]
    return zlib.crc32(b"".join(path.read_bytes() for path in paths))


@functools.cache
def _find_imported_paths(module_path: Path) -> list[Path]:
    """Return the source files under `_IMPORT_ROOT` that the module imports directly."""
    candidates = [
        _IMPORT_ROOT / (name.replace(".", "/") + suffix)
        for name in dict.fromkeys(_list_imported_names(module_path))
        if name.partition(".")[0] == __package__
        for suffix in (".py", "/__init__.py")
    ]
    return [path for path in candidates if path.is_file()]


def _list_imported_names(module_path: Path) -> Iterator[str]:
    """Yield the absolute name of everything that the module imports at its top level."""
    package = ".".join(module_path.parent.relative_to(_IMPORT_ROOT).parts)
    # A kernel can only refer to globals, so imports inside functions and classes are irrelevant.
    statements: list[ast.AST] = list(ast.parse(module_path.read_bytes()).body)
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module_name = resolve_name("." * node.level + (node.module or ""), package)
            yield module_name
            yield from (f"{module_name}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            statements.extend(ast.iter_child_nodes(node))
