"""Executing statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import libcst as cst

from ckptfix.analysis.python import managers, operators, tables
from ckptfix.analysis.python.attributes import delete_attribute
from ckptfix.analysis.python.branches import Leave, fork, in_doubt, merge_all, rejoin, truth
from ckptfix.analysis.python.definitions import define_class, define_function
from ckptfix.analysis.python.expressions import assign, delete_item, evaluate
from ckptfix.analysis.python.iteration import Sample, Wandering, elements
from ckptfix.analysis.python.opaque import RAISED_AT, recover
from ckptfix.analysis.python.patterns import matches
from ckptfix.analysis.python.state import MOST_TURNS, Frame, run
from ckptfix.dataflow.graph import recording
from ckptfix.dataflow.tensor import Tensor
from ckptfix.dataflow.unknown import Unknown

Outcome = Leave | None
DEEPEST_UNKNOWN_LOOPS = 4
WHOLE_STATEMENT = "this statement"  # What is said to fail, if it is no single operation.


def execute(block: Any, frame: Frame) -> Outcome:
    """Run the statements of a suite, a line or a whole file."""
    for node in block.body:
        if block is frame.body:
            frame.statement = node
        if handler := _HANDLERS.get(type(node)):
            run.step()
            try:
                if leave := handler(node, frame):
                    return leave
            except Exception as error:
                recover(error, WHOLE_STATEMENT, *_self_of(frame))
    return None


def _self_of(frame: Frame) -> list[Any]:
    return [] if isinstance(frame.first_argument, Tensor) else [frame.first_argument]


def _run_function(body: cst.BaseSuite, frame: Frame) -> Any:
    try:
        if execute(body, frame) is None:
            frame.results.append(None)
    except Exception:
        if not frame.results:  # Otherwise an unknown condition may have returned already.
            raise
    if frame.yielded is not None:
        return iter(frame.yielded)
    if len(frame.results) == 1:
        return frame.results[0]
    why = recording.doubt if recording.undecided else Unknown("it depends on a condition")
    return merge_all(frame.results, why)


def _expression(node: cst.Expr, frame: Frame) -> None:
    if type(node.value) is not cst.SimpleString:
        evaluate(node.value, frame)


def _assign(node: cst.Assign, frame: Frame) -> None:
    value = evaluate(node.value, frame)
    for each in node.targets:
        assign(each.target, value, frame)


def _annotated(node: cst.AnnAssign, frame: Frame) -> None:
    if frame.class_name and isinstance(node.target, cst.Name):
        written = frame.code_of(node.annotation.annotation)
        frame.names.setdefault("__annotations__", {})[node.target.value] = written
    if node.value:
        assign(node.target, evaluate(node.value, frame), frame)


def _augmented(node: cst.AugAssign, frame: Frame) -> None:
    old, operand = evaluate(node.target, frame), evaluate(node.value, frame)
    if isinstance(old, list | dict | set):
        run.changing(old)
    try:
        new = operators.augment(node.operator, old, operand)
    except Exception as error:
        new = recover(error, "arithmetic", old, operand)
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        if not isinstance(node.target, cst.Name) and old.node.op == "weight":
            new = old.overwrite(new)
    assign(node.target, new, frame)


def _return(node: cst.Return, frame: Frame) -> Leave:
    frame.results.append(node.value and evaluate(node.value, frame))
    return Leave.RETURN


def _throw(error: Exception, node: cst.CSTNode, frame: Frame) -> None:
    run.place = frame.chunk, node
    setattr(error, RAISED_AT, run.here())
    raise error


def _raise(node: cst.Raise, frame: Frame) -> None:
    if node.exc is None:
        raise run.handling[-1]
    error = evaluate(node.exc, frame)
    if isinstance(error, type):
        error = error()
    if not isinstance(error, Exception):
        error = RuntimeError("the script gives up")
    _throw(error, node, frame)


def _assert(node: cst.Assert, frame: Frame) -> None:
    """Only a constructor's checks on numbers are made, to rule out guessed arguments."""
    if run.tracing or not isinstance(node.test, cst.Comparison):
        return
    left, (first, *more) = evaluate(node.test.left, frame), node.test.comparisons
    if type(left) is int and not more and type(right := evaluate(first.comparator, frame)) is int:
        if not operators.COMPARISON[type(first.operator)](left, right):
            _throw(AssertionError(frame.code_of(node.test)), node, frame)


def _delete(target: cst.BaseExpression, frame: Frame) -> None:
    if isinstance(target, cst.Name):
        frame.names.pop(target.value, None)
    elif isinstance(target, cst.Attribute):
        delete_attribute(evaluate(target.value, frame), target.attr.value)
    elif isinstance(target, cst.Subscript):
        delete_item(target, frame)
    elif isinstance(target, cst.Tuple | cst.List):
        for each in target.elements:
            _delete(each.value, frame)


def _declare(node: cst.Global | cst.Nonlocal, frame: Frame) -> None:
    frame.outer |= {each.name.value for each in node.names}


def _otherwise(clause: cst.If | cst.Else | None, frame: Frame) -> Outcome:
    if type(clause) is cst.If:
        return _if(clause, frame)
    return execute(clause.body, frame) if clause else None


def _if(node: cst.If, frame: Frame) -> Outcome:
    run.place = frame.chunk, node.test
    decided = truth(evaluate(node.test, frame))
    if isinstance(decided, Unknown):
        arms = partial(execute, node.body, frame), partial(_otherwise, node.orelse, frame)
        return fork(frame, decided, frame.code_of(node.test), *arms)
    return execute(node.body, frame) if decided else _otherwise(node.orelse, frame)


def _loop(node: cst.For | cst.While, turns: Iterable[object], frame: Frame) -> Outcome:
    outer, frame.departures, doubts = frame.departures, [], len(recording.undecided)
    returns, is_while = len(frame.results), isinstance(node, cst.While)
    try:
        for _ in turns:
            run.step()
            leave = execute(node.body, frame)
            if frame.departures:
                rejoin(frame, Leave.CONTINUE)
            if leave is Leave.RETURN:
                return leave
            if leave is Leave.BREAK or (is_while and frame.departures):
                break
        else:
            if leave := _otherwise(node.orelse, frame):
                return leave
        rejoin(frame, Leave.BREAK)
        if len(frame.results) == returns:
            del recording.undecided[doubts:]
        return None
    finally:
        frame.departures = outer


def _over(node: cst.For, values: Iterable[Any], frame: Frame) -> Outcome:
    def turns() -> Iterable[None]:
        for each in values:
            assign(node.target, each, frame)
            yield None

    return _loop(node, turns(), frame)


def _for(node: cst.For, frame: Frame) -> Outcome:
    if tables.fill(node, frame):
        return None
    found = elements(evaluate(node.iter, frame))
    if not isinstance(found, Sample):
        return _over(node, found, frame)
    if len(run.wanderers) >= DEEPEST_UNKNOWN_LOOPS:
        return None  # Code that walks an unknown tree would otherwise never reach its leaves.
    before = dict(frame.names)
    with Wandering(found) as turns, in_doubt(frame, found.why):
        return _over(node, [found.element], frame)
    frame.names.update(before)
    return _over(node, turns, frame)


def _while(node: cst.While, frame: Frame) -> Outcome:
    def turns() -> Iterable[None]:
        for _ in range(MOST_TURNS):
            decided = truth(evaluate(node.test, frame))
            if isinstance(decided, Unknown):
                recording.suppose(decided)
                frame.departures.append((Leave.BREAK, dict(frame.names)))
            elif not decided:
                return
            yield None
        run.place = frame.chunk, node
        run.exceed(f"{MOST_TURNS:,} turns of a loop")

    return _loop(node, turns(), frame)


def _caught_by(handler: cst.ExceptHandler, frame: Frame) -> tuple[type, ...]:
    kinds = evaluate(handler.type, frame) if handler.type else Exception
    listed = kinds if isinstance(kinds, tuple) else (kinds,)
    return tuple(each for each in listed if isinstance(each, type))


def _try(node: cst.Try, frame: Frame) -> Outcome:
    handlers = [(_caught_by(each, frame), each) for each in node.handlers]
    try:
        try:
            with run.expecting(tuple(kind for kinds, _ in handlers for kind in kinds)):
                leave = execute(node.body, frame)
        except Exception as error:
            handler = next((each for kinds, each in handlers if isinstance(error, kinds)), None)
            if handler is None:
                raise
            return _handle(handler, error, frame)
        return leave or _otherwise(node.orelse, frame)
    finally:
        if node.finalbody:
            execute(node.finalbody.body, frame)


def _handle(handler: cst.ExceptHandler, error: Exception, frame: Frame) -> Outcome:
    if handler.name:
        assign(handler.name.name, error, frame)
    run.handling.append(error)
    try:
        return execute(handler.body, frame)
    finally:
        run.handling.pop()


def _with(node: cst.With, frame: Frame, first: int = 0) -> Outcome:
    if first == len(node.items):
        return execute(node.body, frame)
    item = node.items[first]

    def rest(value: Any) -> Outcome:
        if item.asname:
            assign(item.asname.name, value, frame)
        return _with(node, frame, first + 1)

    return managers.within(evaluate(item.item, frame), rest)


def _cases(node: cst.Match, subject: Any, first: int, frame: Frame) -> Outcome:
    for number, case in enumerate(node.cases[first:], first):
        decided = matches(case.pattern, subject, frame)
        if decided is True and case.guard:
            decided = truth(evaluate(case.guard, frame))
        if isinstance(decided, Unknown):
            rest = partial(_cases, node, subject, number + 1, frame)
            condition = f"{frame.code_of(node.subject)} == {frame.code_of(case.pattern)}"
            return fork(frame, decided, condition, partial(execute, case.body, frame), rest)
        if decided:
            return execute(case.body, frame)
    return None


_HANDLERS: dict[type, Callable[[Any, Frame], Outcome]] = {
    cst.SimpleStatementLine: execute,
    cst.Expr: _expression,
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.Return: _return,
    cst.Raise: _raise,
    cst.Assert: _assert,
    cst.Break: lambda *_: Leave.BREAK,
    cst.Continue: lambda *_: Leave.CONTINUE,
    cst.Del: lambda node, frame: _delete(node.target, frame),
    cst.Global: _declare,
    cst.Nonlocal: _declare,
    cst.If: _if,
    cst.For: _for,
    cst.While: _while,
    cst.Try: _try,
    cst.With: _with,
    cst.Match: lambda node, frame: _cases(node, evaluate(node.subject, frame), 0, frame),
    cst.FunctionDef: partial(define_function, run_body=_run_function),
    cst.ClassDef: partial(define_class, execute=execute),
    cst.Import: lambda node, frame: frame.module.importer.run_import(node, frame),
    cst.ImportFrom: lambda node, frame: frame.module.importer.run_import_from(node, frame),
}
