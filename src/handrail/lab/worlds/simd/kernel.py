"""Compiles a function's loops to machine code, and calls that through XLA's foreign function interface."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm

from handrail.lab.worlds.simd.llvm import Writer
from handrail.lab.worlds.simd.loops import Fusion
from handrail.lab.worlds.simd.program import Program, Unsupported

# The structures, as far as we read them, and the version are those of jaxlib's include/xla/ffi/api/c_api.h.
_HANDLER = """
%Buffer = type {i64, ptr, i32, ptr, i64, ptr}
%Buffers = type {i64, ptr, i64, ptr, ptr}
%CallFrame = type {i64, ptr, ptr, ptr, i32, %Buffers, %Buffers}
%Extension = type {i64, i32, ptr, ptr}
%Metadata = type {i64, {i64, ptr, i32, i32}}

define internal ptr @data(ptr %place) alwaysinline {
  %address = load ptr, ptr %place
  %buffer = load %Buffer, ptr %address
  %data = extractvalue %Buffer %buffer, 3
  ret ptr %data
}

define ptr @handler(ptr %address) {
  %frame = load %CallFrame, ptr %address
  %first = extractvalue %CallFrame %frame, 1
  %is_plain = icmp eq ptr %first, null
  br i1 %is_plain, label %run, label %extended
extended:
  %kind.place = getelementptr %Extension, ptr %first, i32 0, i32 1
  %kind = load i32, ptr %kind.place
  %asks_version = icmp eq i32 %kind, 1
  br i1 %asks_version, label %answer, label %run
answer:
  %extension = load %Extension, ptr %first
  %metadata = extractvalue %Extension %extension, 3
  %version = getelementptr %Metadata, ptr %metadata, i32 0, i32 1, i32 2
  store [2 x i32] [i32 0, i32 3], ptr %version
  ret ptr null
run:
  %inputs = extractvalue %CallFrame %frame, 5, 4
  %outputs = extractvalue %CallFrame %frame, 6, 4
  %output.address = load ptr, ptr %outputs
  %output = load %Buffer, ptr %output.address
  %shape = extractvalue %Buffer %output, 5
  %rows = load i64, ptr %shape
  %copies = trunc i64 %rows to i32
  call void @kernel(ptr %inputs, ptr %outputs, i32 %copies)
  ret ptr null
}
"""
_PASSES = ("always_inliner", "instruction_combine", "simplify_cfg", "new_gvn", "instruction_combine")

_loaded: dict[str, Any] = {}
"""By name, the memory that each kernel lives in. XLA may call it until the process ends."""
_lock = threading.Lock()


def call_kernel(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """`jax.vmap(function)(*arguments)`."""
    leaves = jax.tree.leaves(arguments)
    one_copy = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), arguments)
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*one_copy)
    try:
        program = Program(jaxpr)
    except (AttributeError, KeyError, TypeError) as error:  # Any release of JAX may rename a primitive's parameters.
        raise Unsupported(error) from error
    name = _load(Writer(Fusion(program)))

    def as_words(dtype: Any) -> Any:
        return jnp.int32 if dtype == jnp.bool_ else dtype

    wanted, structure = jax.tree.flatten(results)
    shapes = [jax.ShapeDtypeStruct((len(leaves[0]), *each.shape), as_words(each.dtype)) for each in wanted]
    call = jax.ffi.ffi_call(name, shapes, vmap_method="sequential")
    outputs = call(*(leaf.astype(as_words(leaf.dtype)) for leaf in leaves))
    return jax.tree.unflatten(structure, (got.astype(each.dtype) for got, each in zip(outputs, wanted, strict=True)))


def _load(source: Writer) -> str:
    name = f"handrail_{hashlib.sha256(source.text.encode() + source.tables.tobytes()).hexdigest()}"
    with _lock:
        if name not in _loaded:
            engine = _compile(source)
            handler = jax.ffi.pycapsule(engine.get_function_address("handler"))
            jax.ffi.register_ffi_target(name, handler, platform="cpu")
            _loaded[name] = engine, source.tables
    return name


def _compile(source: Writer) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    module = llvm.parse_assembly(_HANDLER + source.text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.add_global_mapping(module.get_global_variable("tables"), source.tables.ctypes.data)
    engine.finalize_object()
    return engine
