"""Lets a kernel call one in another file by its address. Each then compiles once, and only if it is needed."""

from functools import cache
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@cache
def address_of(kernel: Any, signature: Any) -> int:
    """Compiles a kernel if that is needed, and returns the address for a `caller` of the same signature."""
    compiled = kernel.get_compile_result(signature)
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def caller(signature: Any) -> Any:
    """Returns `call(address, arguments)` for use in kernels. An exception passes through it."""

    @intrinsic
    def call(_context: Any, _address: Any, _arguments: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            convention, kinds = context.call_conv, (signature.return_type, signature.args)
            function = builder.inttoptr(values[0], convention.get_function_type(*kinds).as_pointer())
            status, result = convention.call_function(
                builder, function, *kinds, cgutils.unpack_tuple(builder, values[1])
            )
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return signature.return_type(types.int64, types.Tuple(signature.args)), generate

    return call


@intrinsic
def keep_alive(_context: Any, arrays: Any) -> Any:
    """Numba frees an array after its last mention. A kernel that allocates one and uses its address ends with this."""
    return types.void(arrays), lambda context, _builder, _signature, _values: context.get_dummy_value()
