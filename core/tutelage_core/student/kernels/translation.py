"""Translate a kernel, a module written in a small part of Python, to LLVM's assembly language.

A kernel's functions are annotated, and a variable keeps the type of its first value:

- `int` has 64 bits and wraps round; `>>` and `%` take it as unsigned. A comparison gives 0 or 1.
- `float` has 32 bits, and `Lanes` is `LANES` of them.
- An array is its address alone. `array[at:]` is the address further on, and no index is checked.
- A `NamedTuple` of whole numbers, arrays and such tuples can be read, and never changes.

There are assignments, `if`, `while`, `for` over a rising `range`, arithmetic, calls, and the module's
constants. Anything else is refused with its line. A call is inlined unless its function is `not_inlined`.
"""

import ast
import inspect
import itertools
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np

from tutelage_core.student.kernels.primitives import LANES, Lanes

_TYPES = {int: "i64", float: "float", Lanes: f"<{LANES} x float>", type(None): "void"}
_ON_INTS = {"Add": "add", "Sub": "sub", "Mult": "mul", "Mod": "urem", "LShift": "shl", "RShift": "lshr"}
_ON_INTS |= {"BitAnd": "and", "BitOr": "or", "BitXor": "xor"}
_ON_FLOATS = {"Add": "fadd contract", "Sub": "fsub contract", "Mult": "fmul contract", "Div": "fdiv"}
_COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "slt", "LtE": "sle", "Gt": "sgt", "GtE": "sge"}


class _Value(NamedTuple):
    kind: Any  # its type in Python
    name: str

    def __str__(self) -> str:
        return f"{_type(self.kind)} {self.name}"


def translate(kernel: ModuleType, entries: list[str]) -> str:
    """The functions named in `entries`, and all that they call."""
    needed, parts = [getattr(kernel, name) for name in entries], ["!0 = !{}"]
    for function in needed:  # which grows meanwhile
        name, (parameters, result) = function.__name__, _signature(function)
        body = getattr(function, "assembly", None)
        body = body or _Body(vars(kernel), needed, result).of(_trees(kernel)[name], parameters)
        linkage = "" if name in entries else "internal"
        inlining = "noinline" if hasattr(function, "not_inlined") else "alwaysinline"
        heading = f"{linkage} {_type(result)} @{name}({', '.join(map(str, parameters))}) {inlining}"
        parts.append(f"define {heading} #0 {{\n{body}\n}}")
    return "\n".join([*parts, f'attributes #0 = {{ nounwind "min-legal-vector-width"="{32 * LANES}" }}'])


@cache
def source_of(kernel: ModuleType) -> str:
    """Call it on importing a kernel, since an upgrade may replace the file before it is compiled."""
    return inspect.getsource(kernel)


@cache
def _trees(kernel: ModuleType) -> dict[str, ast.FunctionDef]:
    statements = ast.parse(source_of(kernel)).body
    return {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}


@cache
def _signature(function: Callable[..., Any]) -> tuple[list[_Value], Any]:
    *parameters, (_, result) = get_type_hints(function).items()
    return [_Value(kind, f"%{name}") for name, kind in parameters], result


def _type(kind: Any) -> str:
    return _TYPES.get(kind, "ptr")


class _Body:
    """Every variable lives on the stack, from where LLVM moves it to a register."""

    def __init__(self, names: dict[str, Any], needed: list[Callable[..., Any]], result: Any) -> None:
        self._names, self._needed, self._result = names, needed, result
        self._variables: dict[str, _Value] = {}
        self._lines: list[str] = []
        self._loops: list[tuple[str, str]] = []  # where `continue` and `break` lead
        self._fresh = (f"t.{number}" for number in itertools.count()).__next__

    def of(self, function: ast.FunctionDef, parameters: list[_Value]) -> str:
        for parameter in parameters:
            self._set(parameter.name[1:], parameter)
        self._run(function.body)
        stack = [f"{each.name} = alloca {_type(each.kind)}" for each in self._variables.values()]
        return "\n".join([*stack, *self._lines, "ret void" if self._result is type(None) else "unreachable"])

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(value):
                    self._value(value)
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    for target, found in zip(targets, list(map(self._value, values)), strict=True):
                        self._assign(target, found)
                case ast.Assign(targets, value):
                    found = self._value(value)
                    for target in targets:
                        self._assign(target, found)
                case ast.AugAssign(target, operator, value):
                    self._assign(target, self._value(ast.BinOp(target, operator, value)))
                case ast.If(test, body, otherwise):
                    self._choose(self._value(test), partial(self._run, body), partial(self._run, otherwise))
                case ast.While(test, body, []):
                    self._repeat(partial(self._value, test), body, lambda: None)
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                    self._count(name, [self._value(bound) for bound in bounds], body)
                case ast.Return(ast.expr() as value):
                    self._end_block(f"ret {self._value(value)}", self._fresh())
                case ast.Break() | ast.Continue():
                    self._end_block(
                        f"br label %{self._loops[-1][isinstance(statement, ast.Break)]}", self._fresh()
                    )
                case _:
                    raise _refusal(statement)

    def _value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Name(name) if name in self._variables:
                return self._get(name)
            case ast.Name(name) if isinstance(self._names.get(name), int | float):
                return _number(self._names[name])
            case ast.Constant(int() | float() as number):
                return _number(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return _number(-number)
            case ast.UnaryOp(ast.Invert(), value):
                return self._emit(int, f"xor {self._value(value)}, -1")
            case ast.UnaryOp(ast.Not(), value):
                return self._compare("eq", self._value(value), _number(0))
            case ast.Compare(left, [comparison], [right]) if type(comparison).__name__ in _COMPARISONS:
                return self._compare(
                    _COMPARISONS[type(comparison).__name__], self._value(left), self._value(right)
                )
            case ast.BinOp(left, operator, right):
                one, other = self._value(left), self._value(right)
                kind = max(one.kind, other.kind, key=[int, float, Lanes].index)
                if instruction := (_ON_INTS if kind is int else _ON_FLOATS).get(type(operator).__name__):
                    return self._emit(
                        kind, f"{instruction} {self._as(kind, one)}, {self._as(kind, other).name}"
                    )
            case ast.BoolOp(logic, [first, *others]):
                found, rest = self._value(first), others[0] if len(others) == 1 else ast.BoolOp(logic, others)
                ways = (lambda: self._value(rest), lambda: found)
                return self._either(found, *(ways if isinstance(logic, ast.And) else ways[::-1]))
            case ast.IfExp(test, one_way, other_way):
                return self._either(
                    self._value(test), lambda: self._value(one_way), lambda: self._value(other_way)
                )
            case ast.Call(ast.Name("int" | "float" as name), [value]):
                return self._as(int if name == "int" else float, self._value(value))
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return self._emit(
                    int, f"call i64 @llvm.s{name}.i64({self._value(left)}, {self._value(right)})"
                )
            case ast.Call(ast.Name(name), arguments, []) if name in self._names:
                return self._call(self._names[name], list(map(self._value, arguments)))
            case ast.Attribute(owner, field):
                record = self._value(owner)
                place = self._emit(
                    None, f"getelementptr i64, {record}, i64 {record.kind._fields.index(field)}"
                )
                kind = record.kind.__annotations__[field]
                return self._emit(kind, f"load {_type(kind)}, {place}, !invariant.load !0")
            case ast.Subscript(array, ast.Slice(ast.expr() as start, None, None)):
                return self._element(array, start)[0]
            case ast.Subscript(array, index):
                place, stored, dtype = self._element(array, index)
                found = self._emit(float if dtype.kind == "f" else int, f"load {stored}, {place}")
                if stored == _type(found.kind):
                    return found
                return self._emit(
                    int, f"{'sext' if dtype.kind == 'i' else 'zext'} {stored} {found.name} to i64"
                )
        raise _refusal(node)

    def _assign(self, target: ast.expr, value: _Value) -> None:
        match target:
            case ast.Name(name):
                self._set(name, value)
            case ast.Subscript(array, index):
                place, stored, _ = self._element(array, index)
                if stored != _type(value.kind):
                    value = self._emit(None, f"trunc {value} to {stored}")
                self._lines.append(f"store {stored} {value.name}, {place}")
            case _:
                raise _refusal(target)

    def _element(self, array: ast.expr, index: ast.expr) -> tuple[_Value, str, np.dtype[Any]]:
        start = self._value(array)
        element = get_args(start.kind)[-1]  # of NDArray[T]: T from numpy 2.5, and dtype[T] before
        dtype = np.dtype((get_args(element) or [element])[0])
        stored = "float" if dtype.kind == "f" else f"i{8 * dtype.itemsize}"
        return self._emit(start.kind, f"getelementptr {stored}, {start}, {self._value(index)}"), stored, dtype

    def _call(self, function: Callable[..., Any], arguments: list[_Value]) -> _Value:
        if function not in self._needed:
            self._needed.append(function)
        parameters, result = _signature(function)
        pairs = zip(parameters, arguments, strict=True)
        listed = ", ".join(str(self._as(parameter.kind, each)) for parameter, each in pairs)
        return self._emit(result, f"call {_type(result)} @{function.__name__}({listed})")

    def _as(self, kind: Any, value: _Value) -> _Value:
        if value.kind is int and kind in (float, Lanes):
            value = self._emit(float, f"sitofp {value} to float")
        if value.kind is float and kind is Lanes:
            first = self._emit(Lanes, f"insertelement {_type(Lanes)} poison, {value}, i64 0")
            value = self._emit(Lanes, f"shufflevector {first}, {first}, <{LANES} x i32> zeroinitializer")
        if kind is not Any and value.kind != kind:
            raise TypeError(f"A kernel has {value.kind} in the place of {kind}.")
        return value

    def _compare(self, comparison: str, left: _Value, right: _Value) -> _Value:
        holds = self._emit(None, f"icmp {comparison} {left}, {right.name}")
        return self._emit(int, f"zext i1 {holds.name} to i64")

    def _choose(self, test: _Value, one_way: Callable[[], object], other_way: Callable[[], object]) -> None:
        one, other, after = self._fresh(), self._fresh(), self._fresh()
        holds = self._emit(None, f"icmp ne {test}, 0")
        self._end_block(f"br i1 {holds.name}, label %{one}, label %{other}", one)
        one_way()
        self._end_block(f"br label %{after}", other)
        other_way()
        self._end_block(f"br label %{after}", after)

    def _either(self, test: _Value, one: Callable[[], _Value], other: Callable[[], _Value]) -> _Value:
        result = self._fresh()
        self._choose(test, lambda: self._set(result, one()), lambda: self._set(result, other()))
        return self._get(result)

    def _repeat(self, test: Callable[[], _Value], body: list[ast.stmt], step: Callable[[], object]) -> None:
        start, onward, after = self._fresh(), self._fresh(), self._fresh()
        self._end_block(f"br label %{start}", start)
        self._loops.append((onward, after))
        self._choose(test(), lambda: self._run(body), lambda: self._run([ast.Break()]))
        self._loops.pop()
        self._end_block(f"br label %{onward}", onward)
        step()
        self._end_block(f"br label %{start}", after)

    def _count(self, name: str, bounds: list[_Value], body: list[ast.stmt]) -> None:
        start, stop = bounds[:2] if len(bounds) > 1 else (_number(0), bounds[0])
        step = bounds[2] if len(bounds) > 2 else _number(1)
        self._set(name, start)
        self._repeat(
            lambda: self._compare("slt", self._get(name), stop),
            body,
            lambda: self._set(name, self._emit(int, f"add nsw {self._get(name)}, {step.name}")),
        )

    def _get(self, name: str) -> _Value:
        kind, place = self._variables[name]
        return self._emit(kind, f"load {_type(kind)}, ptr {place}")

    def _set(self, name: str, value: _Value) -> None:
        kind, place = self._variables.setdefault(name, _Value(value.kind, f"%{name}.place"))
        self._lines.append(f"store {self._as(kind, value)}, ptr {place}")

    def _emit(self, kind: Any, instruction: str) -> _Value:
        value = _Value(kind, f"%{self._fresh()}")
        self._lines.append(instruction if kind is type(None) else f"{value.name} = {instruction}")
        return value

    def _end_block(self, instruction: str, next_block: str) -> None:
        self._lines += [instruction, f"{next_block}:"]


def _number(number: float) -> _Value:
    if isinstance(number, int):
        return _Value(int, str((number + (1 << 63)) % (1 << 64) - (1 << 63)))
    return _Value(float, f"0x{np.float64(np.float32(number)).view(np.uint64):016X}")


def _refusal(node: ast.AST) -> SyntaxError:
    return SyntaxError(f"A kernel cannot have `{ast.unparse(node)}` (line {getattr(node, 'lineno', '?')}).")
