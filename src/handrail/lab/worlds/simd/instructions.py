"""JAX's elementwise primitives in LLVM's language.

In each template `{0}`, `{1}` and `{2}` are the operands, `{T}` is the last one's type, and `{r}` is the result.
"""

LANES = 16
TYPES = {kind: f"<{LANES} x {scalar}>" for kind, scalar in {"f": "float", "i": "i32", "u": "i32", "b": "i1"}.items()}
"""By NumPy's letter for the kind of number."""

_INTRINSICS = {"abs": "fabs", "round": "roundeven"} | {
    name: name for name in ("sqrt", "floor", "ceil", "sin", "cos", "asin", "exp", "log")
}
DECLARATIONS = [f"declare {TYPES['f']} @llvm.{name}.v{LANES}f32({TYPES['f']})" for name in _INTRINSICS.values()]


def _binary(kinds: str, *opcodes: str) -> dict[str, str]:
    return {kind: f"{{r}} = {opcode} {{T}} {{0}}, {{1}}" for kind, opcode in zip(kinds, opcodes, strict=True)}


def _comparison(name: str) -> dict[str, str]:
    if name in ("eq", "ne"):
        return _binary("fiub", "fcmp oeq" if name == "eq" else "fcmp une", *[f"icmp {name}"] * 3)
    return _binary("fiu", f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}")


def _extreme(comparison: str) -> dict[str, str]:
    select = f"\n{{r}} = select {TYPES['b']} {{r}}.first, {{T}} {{0}}, {{T}} {{1}}"
    return {kind: line.replace("{r}", "{r}.first") + select for kind, line in _comparison(comparison).items()}


def _conversion(kinds: str) -> str:
    """Between two kinds. Frozen, a float beyond the integers' range gives some integer, and nothing worse."""
    if kinds[1] == "b":
        return _comparison("ne")[kinds[0]].replace("{1}", "zeroinitializer")
    opcodes = {
        "fi": "fptosi",
        "fu": "fptoui",
        "if": "sitofp",
        "uf": "uitofp",
        "bf": "uitofp",
        "bi": "zext",
        "bu": "zext",
    }
    return f"{{r}}.any = {opcodes.get(kinds, 'bitcast')} {{T}} {{0}} to {{R}}\n{{r}} = freeze {{R}} {{r}}.any"


_BITCAST = dict.fromkeys(TYPES, "{r} = bitcast {T} {0} to {R}")
CONVERSIONS = {old + new: _conversion(old + new) for old in TYPES for new in TYPES}
INSTRUCTIONS: dict[str, dict[str, str]] = {
    **{name: _binary("fiu", f"f{name}", name, name) for name in ("add", "sub", "mul")},
    **{name: _binary("iub", name, name, name) for name in ("and", "or", "xor")},
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: {"f": f"{{r}} = call {{T}} @llvm.{its}.v{LANES}f32({{T}} {{0}})"} for name, its in _INTRINSICS.items()},
    "div": _binary("f", "fdiv"),
    "rem": _binary("fiu", "frem", "srem", "urem"),
    "max": _extreme("gt"),
    "min": _extreme("lt"),
    "neg": {"f": "{r} = fneg {T} {0}", "i": "{r} = sub {T} zeroinitializer, {0}"},
    "not": {"b": "{r} = icmp eq {T} {0}, zeroinitializer"},
    "select_n": dict.fromkeys(TYPES, f"{{r}} = select {TYPES['b']} {{0}}, {{T}} {{2}}, {{T}} {{1}}"),
    "copy": _BITCAST,
    "bitcast_convert_type": _BITCAST,
    "convert_element_type": CONVERSIONS,
}
"""By primitive, then by the kind of the last operand; for a conversion, by that and the result's."""
