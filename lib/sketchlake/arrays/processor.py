"""How the innermost loops are compiled, and instructions of the processor that Numba has no name for."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from sketchlake.arrays.kernel_cache import KernelCache


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compiles a function with Numba, and caches it on disk. Write `@compiled`, or `@compiled(option=value)`."""
    if function is None:
        return functools.partial(compiled, **options)
    # The embedded engine's tasks are threads, so compiled code must release the interpreter's lock.
    # No function is passed as a value, so none needs the wrapper for that, which takes time to compile.
    dispatcher: Any = njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


# A kernel keeps no reference counts, which would cost more than the work on a short text. So it cannot allocate.
# Inlining is left to LLVM: with `inline="always"` nested, Numba 0.68 gave a hash function the wrong constants.
kernel = compiled(_nrt=False, error_model="numpy")

# A kernel that is copied into its callers. A call passes seven words for each array, which can cost more than the work.
inlined = compiled(_nrt=False, error_model="numpy", forceinline=True)


@intrinsic
def ones(_context: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(_context: Any, array: Any, place: Any) -> Any:
    """Start to load an item that will be needed soon. A place outside the array does no harm."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        flag = ir.IntType(32)
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [byte], ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        )
        builder.call(function, [builder.bitcast(address, byte), flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), build


@intrinsic
def load_word(_context: Any, data: Any, at: Any) -> Any:
    """The eight bytes at data[at], aligned or not, in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(start, [args[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def leading_zeros(_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate


@intrinsic
def trailing_zeros(_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


LANES = 16  # the number of items that `bits_between` compares at once


@intrinsic
def bits_between(_context: Any, items: Any, start: Any, stop: Any, least: Any, most: Any) -> Any:
    """Bit i tells whether least <= items[start + i] <= most, for up to LANES items. No item from `stop` on is read."""
    if items.dtype != types.int32 or items.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, start, stop, least, most = args
        number = ir.IntType(32)
        vector = ir.VectorType(number, LANES)

        def repeated(one: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), one, number(0))
            return builder.shuffle_vector(first, first, vector([0] * LANES))

        count = builder.trunc(builder.sub(stop, start), number)
        is_inside = builder.icmp_signed("<", vector(list(range(LANES))), repeated(count))
        address = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [start])
        load_type = ir.FunctionType(vector, [address.type, number, is_inside.type, vector])
        load = builder.module.declare_intrinsic(f"llvm.masked.load.v{LANES}i32.p0", fnty=load_type)
        loaded = builder.call(load, [address, number(4), is_inside, vector([0] * LANES)])
        is_between = builder.icmp_unsigned(
            "<=", builder.sub(loaded, repeated(least)), repeated(builder.sub(most, least))
        )
        return builder.zext(builder.bitcast(builder.and_(is_between, is_inside), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(items, types.int64, types.int64, types.int32, types.int32), generate
