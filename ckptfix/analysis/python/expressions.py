"""Evaluating expressions, and assigning to targets."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import libcst as cst

from ckptfix.analysis.python import operators
from ckptfix.analysis.python.attributes import get_attribute, set_attribute
from ckptfix.analysis.python.branches import fork, in_doubt, merge, truth
from ckptfix.analysis.python.calls import call
from ckptfix.analysis.python.choices import arms_of, by_unknown_key
from ckptfix.analysis.python.functions import Function
from ckptfix.analysis.python.iteration import (
    Sample,
    Wandering,
    as_index,
    elements,
    listed,
    unpack,
)
from ckptfix.analysis.python.opaque import Opaque, recover
from ckptfix.analysis.python.scopes import bind, look_up, mangle
from ckptfix.analysis.python.state import Frame, run
from ckptfix.dataflow import ops, sizes
from ckptfix.dataflow.graph import Depends, recording
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown

_literal = lru_cache(maxsize=65_536)(ast.literal_eval)


def evaluate(node: cst.BaseExpression, frame: Frame) -> Any:
    if type(node) is cst.Name:  # Half of all expressions.
        return look_up(node.value, frame)
    handler = _HANDLERS.get(type(node))
    if handler is None:
        return Opaque(type(node).__name__, f"{type(node).__name__} expressions are not followed")
    return handler(node, frame)


def _apply(action: Callable[..., Any], name: str, *operands: Any) -> Any:
    try:
        return action(*operands)
    except Exception as error:
        return recover(error, name, *operands)


def _spelt(node: cst.BaseExpression) -> str:
    return node.value if isinstance(node, cst.Name) else ""


def _attribute(node: cst.Attribute, frame: Frame) -> Any:
    target, name = evaluate(node.value, frame), mangle(node.attr.value, frame)
    try:
        return get_attribute(target, name)
    except Exception as error:
        run.place = frame.chunk, node
        return recover(error, f"{_spelt(node.value)}.{name}")


def _key(node: cst.Subscript, frame: Frame) -> Any:
    keys = []
    for element in node.slice:
        part = element.slice
        if type(part) is cst.Slice:
            bounds = (part.lower, part.upper, part.step)
            keys.append(slice(*(each and evaluate(each, frame) for each in bounds)))
        elif type(part) is cst.Index:
            value = evaluate(part.value, frame)
            keys += listed(value) if part.star else [value]
    single = len(node.slice) == 1 and type(node.slice[0].comma) is not cst.Comma
    return keys[0] if single and len(keys) == 1 else tuple(keys)


def _is_unsettled(key: Any) -> bool:
    if isinstance(key, Tensor):
        return key.node.depends is Depends.INPUTS
    return isinstance(key, Unknown) and not isinstance(sizes.resolve(key), int)


def _subscript(node: cst.Subscript, frame: Frame) -> Any:
    target, key = evaluate(node.value, frame), _key(node, frame)
    if isinstance(key, Tensor | Unknown):
        key = as_index(target, key)
        if run.tracing and _is_unsettled(key):
            spell = partial(frame.code_of, node.slice[0])
            if (found := by_unknown_key(target, key, spell)) is not None:
                return found
        if isinstance(target, dict) and isinstance(key, Unknown):
            return Opaque("lookup", key.reason, where=key.where)
    try:
        return target[key]
    except Exception as error:
        run.place = frame.chunk, node
        return recover(
            error, f"{_spelt(node.value)}[]", *[target] * isinstance(target, Tensor | tuple), key
        )


def arguments(given: Sequence[cst.Arg], frame: Frame) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for each in given:
        value = evaluate(each.value, frame)
        if each.keyword:
            kwargs[each.keyword.value] = value
        elif not each.star:
            args.append(value)
        elif each.star == "*":
            args += listed(value)
        else:
            kwargs.update(_mapping(value))
    return args, kwargs


def _mapping(value: Any) -> dict[Any, Any]:
    """`**value`. An unknown one becomes an entry that fails any call that is strict."""
    found = _apply(dict, "**", value)
    return found if isinstance(found, dict) else {"**": Opaque("**", "its keywords are unknown")}


def _call(node: cst.Call, frame: Frame) -> Any:
    callee = evaluate(node.func, frame)
    args, kwargs = arguments(node.args, frame)
    run.place = frame.chunk, node
    return call(callee, args, kwargs, frame)


def _binary(node: cst.BinaryOperation, frame: Frame) -> Any:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    return _apply(operators.BINARY[type(node.operator)], "arithmetic", left, right)


def _unary(node: cst.UnaryOperation, frame: Frame) -> Any:
    value = evaluate(node.expression, frame)
    if type(node.operator) is cst.Not:
        return operators.negate(truth(value))
    return _apply(operators.UNARY[type(node.operator)], "arithmetic", value)


def _boolean(node: cst.BooleanOperation, frame: Frame) -> Any:
    left, settling = evaluate(node.left, frame), type(node.operator) is cst.Or
    decided = truth(left)
    if decided is settling:
        return left
    if not isinstance(decided, Unknown):
        return evaluate(node.right, frame)
    with in_doubt(frame, decided):
        right = evaluate(node.right, frame)
    return right if right is settling else merge(decided, right, decided)


def _comparison(node: cst.Comparison, frame: Frame) -> Any:
    left, doubt = evaluate(node.left, frame), None
    for each in node.comparisons:
        right = evaluate(each.comparator, frame)
        result = _apply(operators.COMPARISON[type(each.operator)], "comparison", left, right)
        if len(node.comparisons) == 1 or (decided := truth(result)) is False:
            return result
        left, doubt = right, decided if isinstance(decided, Unknown) else doubt
    return True if doubt is None else doubt


def _conditional(node: cst.IfExp, frame: Frame) -> Any:
    decided = truth(evaluate(node.test, frame))
    if not isinstance(decided, Unknown):
        return evaluate(node.body if decided else node.orelse, frame)
    results = list[Any]()

    def arm(expression: cst.BaseExpression) -> None:
        results.append(evaluate(expression, frame))

    condition = frame.code_of(node.test)
    fork(frame, decided, condition, partial(arm, node.body), partial(arm, node.orelse))
    return merge(results[0], results[-1], decided, arms_of(condition))


def _elements(node: cst.Tuple | cst.List | cst.Set, frame: Frame) -> list[Any]:
    items = []
    for each in node.elements:
        value = evaluate(each.value, frame)
        items += listed(value) if type(each) is cst.StarredElement else [value]
    return items


def _dict(node: cst.Dict, frame: Frame) -> dict[Any, Any]:
    result = {}
    for each in node.elements:
        if isinstance(each, cst.DictElement):
            key = evaluate(each.key, frame)
            result[key] = evaluate(each.value, frame)
        else:
            result.update(_mapping(evaluate(each.value, frame)))
    return result


def _turns(loop: cst.CompFor, found: Any, frame: Frame) -> Iterator[None]:
    """Bind a comprehension's names for each of its turns."""
    doubts = len(recording.undecided)
    if isinstance(found, Sample):
        recording.suppose(found.why)
        found = [found.element]
    for element in found:
        run.step()
        assign(loop.target, element, frame)
        tests = (truth(evaluate(each.test, frame)) for each in loop.ifs)
        unsure = len(recording.undecided)
        for decided in tests:
            if decided is False:
                break
            if isinstance(decided, Unknown):
                recording.suppose(decided)
        else:
            if inner := loop.inner_for_in:
                yield from _turns(inner, elements(evaluate(inner.iter, frame)), frame)
            else:
                yield
        del recording.undecided[unsure:]
    del recording.undecided[doubts:]


def _comprehension(node: Any, frame: Frame) -> Any:
    found = elements(evaluate(node.for_in.iter, frame))
    if not isinstance(found, Sample):
        return _gathered(node, found, frame)
    with Wandering(found) as turns:
        return _gathered(node, found, frame)
    return _gathered(node, turns, frame)


def _gathered(node: Any, found: Any, frame: Frame) -> Any:
    inner = Frame(frame.module, frame.chunk, frame.horizon, frame)
    turns = _turns(node.for_in, found, inner)
    if isinstance(node, cst.DictComp):
        return {evaluate(node.key, inner): evaluate(node.value, inner) for _ in turns}
    if isinstance(node, cst.GeneratorExp) and not isinstance(found, Sample):
        return (evaluate(node.elt, inner) for _ in turns)
    items = [evaluate(node.elt, inner) for _ in turns]
    if isinstance(found, Sample) and all(isinstance(x, Unknown | str | int | float) for x in items):
        harmless = all(not isinstance(x, Opaque) or x.harmless for x in items)
        return Opaque("comprehension", found.why.reason, harmless, where=found.why.where)
    return _apply(set, "set", items) if isinstance(node, cst.SetComp) else items


def _formatted(parts: Sequence[cst.BaseFormattedStringContent], frame: Frame, raw: bool) -> str:
    texts = []
    for part in parts:
        if isinstance(part, cst.FormattedStringText):
            text = part.value.replace("{{", "{").replace("}}", "}")
            escaped = text.encode("latin-1", "backslashreplace")
            texts.append(text if raw or "\\" not in text else escaped.decode("unicode_escape"))
        elif isinstance(part, cst.FormattedStringExpression):
            value = evaluate(part.expression, frame)
            if part.conversion:
                value = {"r": repr, "s": str, "a": ascii}[part.conversion](value)
            spec = _formatted(part.format_spec or (), frame, raw)
            operators.check_length(max(map(int, re.findall(r"\d+", spec)), default=0))
            texts.append(format(value, spec))
    return "".join(texts)


def _f_string(node: cst.FormattedString, frame: Frame) -> Any:
    try:
        return _formatted(node.parts, frame, "r" in node.prefix)
    except Exception as error:
        return recover(error, "formatting")


def _named(node: cst.NamedExpr, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    assign(node.target, value, frame)
    return value


def _yield(node: cst.Yield, frame: Frame) -> None:
    """Generators run to their end at once, and what they yield is kept in a list."""
    frame.yielded = frame.yielded or []
    if isinstance(node.value, cst.From):
        frame.yielded += listed(evaluate(node.value.item, frame))
    else:
        (frame.at_yield or frame.yielded.append)(node.value and evaluate(node.value, frame))
    operators.check_length(len(frame.yielded))


def _concatenated(node: cst.ConcatenatedString, frame: Frame) -> Any:
    return evaluate(node.left, frame) + evaluate(node.right, frame)


_HANDLERS: dict[type, Callable[[Any, Frame], Any]] = {
    cst.Attribute: _attribute,
    cst.Call: _call,
    cst.Subscript: _subscript,
    **dict.fromkeys(
        (cst.Integer, cst.Float, cst.Imaginary, cst.SimpleString),
        lambda node, _: _literal(node.value),
    ),
    cst.Ellipsis: lambda *_: ...,
    cst.ConcatenatedString: _concatenated,
    cst.FormattedString: _f_string,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.Tuple: lambda node, frame: tuple(_elements(node, frame)),
    cst.List: _elements,
    cst.Set: lambda node, frame: _apply(set, "set", _elements(node, frame)),
    cst.Dict: _dict,
    **dict.fromkeys((cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp), _comprehension),
    cst.Lambda: lambda node, frame: Function(node, frame, evaluate, evaluate),
    cst.NamedExpr: _named,
    cst.Yield: _yield,
}


def assign(target: cst.BaseExpression, value: Any, frame: Frame) -> None:
    if type(target) is cst.Name:
        bind(target.value, value, frame)
        if type(value) is Tensor:
            ops.name_slice(value, target.value)
    elif type(target) is cst.Attribute:
        _assign_attribute(target, value, frame)
    elif isinstance(target, cst.Subscript):
        container, key = evaluate(target.value, frame), _key(target, frame)
        if not isinstance(container, Unknown):
            run.changing(container)
            try:
                container[key] = value
            except Exception as error:
                recover(error, "assignment", container, value)
    elif isinstance(target, cst.Tuple | cst.List):
        stars = [n for n, x in enumerate(target.elements) if isinstance(x, cst.StarredElement)]
        values = unpack(value, len(target.elements), stars[0] if stars else None)
        for element, each in zip(target.elements, values, strict=True):
            assign(element.value, each, frame)


def _assign_attribute(target: cst.Attribute, value: Any, frame: Frame) -> None:
    owner, name = evaluate(target.value, frame), mangle(target.attr.value, frame)
    try:
        if frame.forks and name in getattr(owner, "__dict__", ()):
            if isinstance(value, str | int | float | tuple | None):
                value = merge(vars(owner)[name], value, recording.doubt)
        set_attribute(owner, name, value)
    except Exception as error:
        run.place = frame.chunk, target
        recover(error, f"setting {name}", owner, value)


def delete_item(target: cst.Subscript, frame: Frame) -> None:
    run.changing(container := evaluate(target.value, frame))
    del container[_key(target, frame)]
