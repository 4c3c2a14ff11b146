"""Everything that we take from JAX beyond its stable interfaces. A test checks each assumption."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax._src import config
from jax.experimental import xla_metadata
from jax.extend.core import JaxprEqn, Primitive, find_top_trace
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo
from jax.interpreters import batching, mlir
from jax.sharding import ManualAxisType
from jaxlib import xla_client
from jaxtyping import PyTree
lazy from jax.experimental import serialize_executable
lazy from jax.experimental.compilation_cache import compilation_cache

# StableHLO's number for API_VERSION_TYPED_FFI.
_TYPED_CALL = 4

with jax.core.eval_context():
    _UNTRACED = type(find_top_trace(()))


def is_tracing() -> bool:
    """Whether any JAX transformation is under way."""
    return not isinstance(find_top_trace(()), _UNTRACED)


def apply_equation(eqn: JaxprEqn, *arrays: Any) -> Any:
    return eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(eqn.params))


def varying_axes(tree: PyTree) -> frozenset:
    """The axes of an enclosing `shard_map` across which any leaf differs."""
    types = (
        a if isinstance(a, jax.core.ShapedArray) else jax.typeof(a) for a in jax.tree.leaves(tree)
    )
    return frozenset(axis for each in types for axis in each.manual_axis_type.varying)


def _declare_typed(call: Any) -> Any:
    """JAX leaves XLA to convert LAPACK's calls to the typed form, and in a large program XLA may
    skip one and then fail to link it."""
    given = call.attributes
    if "mhlo.backend_config" in given and given["call_target_name"].value.startswith("lapack_"):
        given["backend_config"] = given["mhlo.backend_config"]
        given["api_version"] = mlir.i32_attr(_TYPED_CALL)
        del given["mhlo.backend_config"]
    return ir.WalkResult.ADVANCE


def batched_primitive(name: str, run: Callable) -> Callable:
    """An operation that `vmap` leaves whole, so that `run` sees the full batch and the device.

    Call it as `op(*arrays, shapes=..., **params)`, with the shapes of one lane's results. That
    becomes `run(*arrays, shapes=..., batch=..., on_cpu=..., **params)`, where every array has the
    axes of `batch` in front, of length 1 where it is shared.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    def types(*arrays: Any, shapes: tuple, batch: tuple[int, ...], **_: Any) -> list:
        mesh = max((array.sharding.mesh for array in arrays), key=lambda mesh: mesh.size)
        placed: dict[str, Any] = {
            "sharding": jax.NamedSharding(mesh, jax.P()),
            "manual_axis_type": ManualAxisType(varying=varying_axes(arrays)),
        }
        return [jax.core.ShapedArray((*batch, *a.shape), a.dtype, **placed) for a in shapes]

    def add_axis(mapped: Any, arrays: list, axes: list, *, batch: tuple, **params: Any) -> tuple:
        if all(axis is None for axis in axes):
            return primitive.bind(*arrays, batch=batch, **params), [None] * len(params["shapes"])
        pairs = zip(arrays, axes, strict=True)
        fronted = [a[None] if i is None else jax.numpy.moveaxis(a, i, 0) for a, i in pairs]
        outputs = primitive.bind(*fronted, batch=(mapped.size, *batch), **params)
        return outputs, [0] * len(outputs)

    def lower(context: Any, *arrays: Any, on_cpu: bool, **params: Any) -> Any:
        # The operation runs on one device, so it is traced as if there were no others.
        local = [jax.core.ShapedArray(a.shape, a.dtype) for a in context.avals_in]
        rule = mlir.lower_fun(functools.partial(run, on_cpu=on_cpu))
        results = rule(context.replace(avals_in=local), *arrays, **params)
        context.module_context.module.operation.walk(_declare_typed, op_class=hlo.CustomCallOp)
        return results

    primitive.def_abstract_eval(types)
    batching.fancy_primitive_batchers[primitive] = add_axis
    mlir.register_lowering(primitive, functools.partial(lower, on_cpu=False))
    mlir.register_lowering(primitive, functools.partial(lower, on_cpu=True), "cpu")
    # Reached only under `jax.disable_jit`.
    primitive.def_impl(functools.partial(run, on_cpu=True))
    return functools.partial(primitive.bind, batch=())


def as_one_kernel(fn: Callable) -> Callable:
    """Asks XLA to link all of `fn` into one CPU kernel, as it does unasked for the smallest loops.

    If `fn` calls a library, such as LAPACK, it stays an ordinary call.
    """
    return xla_metadata.xla_metadata_call(fn, xla_cpu_small_call="true", inlineable="false")


def machine() -> bytes:
    """What XLA compiles for: the kind of device, its drivers, and a CPU's instruction sets."""
    devices = jax.devices()
    return devices[0].client.platform_version.encode() + (
        xla_client.get_topology_for_devices(devices).serialize()
    )


def past_the_cache_of_jax() -> contextlib.AbstractContextManager:
    """For compiling a program to dump: one from JAX's own cache would lack its machine code."""
    return config.enable_compilation_cache(False)


def reset_cache_of_jax() -> None:
    """Make JAX's own cache read its settings again; it does so only at its first use."""
    compilation_cache.reset_cache()


def dump_program(program: jax.stages.Compiled) -> tuple:
    """Ready to pickle. A tree stands for each structure, as Equinox's do not survive pickling."""
    code, *structures = serialize_executable.serialize(program)
    return code, [each.unflatten([0] * each.num_leaves) for each in structures]


def load_program(dumped: tuple) -> jax.stages.Compiled:
    code, trees = dumped
    if b"lapack_" in code:
        _link_lapack()
    return serialize_executable.deserialize_and_load(code, *map(jax.tree.structure, trees))


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK only when it first lowers a call, and a loaded program crashes without."""
    jax.jit(jax.lax.linalg.lu).lower(jax.ShapeDtypeStruct((1, 1), "float32"))
