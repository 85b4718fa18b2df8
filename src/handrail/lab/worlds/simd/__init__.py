"""Compiles a world's physics so that each lane of the processor's vector registers holds one copy of the world.

A world is many operations on arrays of a few numbers. Under `jax.vmap`, XLA runs them one after another, and seldom
across the copies. Here `program` reads the operations from a jaxpr, `loops` fuses them, `llvm` writes them out, and
`kernel` hands the machine code to XLA. The worlds use only `batching.vectorised`.
"""
