"""Open questions: asked on a terminal, and elsewhere printed with the flags that answer them."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Callable, Iterator

from ckptfix.cli.output import Line, Output, place, plural, position_data, print_lines
from ckptfix.errors import Refusal
from ckptfix.plan import Answers, Plan, Question


def settle(align: Callable[[Answers], Plan], answers: Answers, output: Output) -> Plan:
    """Align, and on a terminal ask and align again until no question is left or answered."""
    plan = align(answers)
    if output.format != "text" or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return plan
    chosen = Answers()
    # One at a time, since an answer often settles other questions too.
    while plan.questions and all(question.choices for question in plan.questions):
        if (choice := _ask(plan.questions[0], len(plan.questions))) is None:
            break
        chosen += choice
        plan = align(answers + chosen)
    if flags(chosen):
        reminder = [("To give these answers next time, add: ", "dim"), (quoted(chosen), "cyan")]
        print_lines([reminder, []], sys.stderr)
    return plan


def _ask(question: Question, remaining: int) -> Answers | None:
    choices = {str(number): choice for number, choice in enumerate(question.choices, 1)}
    listed = ([(f"  {n}) ", "bold"), (quoted(choice), "cyan")] for n, choice in choices.items())
    print_lines([_heading(question), *listed], sys.stderr)
    while True:
        prompt = f"Choose {'/'.join(choices)}, or q to stop ({remaining} open): "
        print(prompt, end="", file=sys.stderr, flush=True)
        reply = sys.stdin.readline()
        if not reply or reply.strip() in (*choices, "q"):
            print(file=sys.stderr)
            return choices.get(reply.strip())


def unanswered(where: str, count: int, name_the_class: bool = False) -> Refusal:
    remedy = "name the class (FILE::Class), and answer" if name_the_class else "answer"
    cause = f"{plural(count, 'question')} left open, so nothing was written"
    return Refusal(where, cause, f"{remedy} as shown with {'it' if count == 1 else 'each'}")


def question_lines(question: Question) -> Iterator[Line]:
    yield _heading(question)
    for number, choice in enumerate(question.choices):
        yield [("  or   " if number else "  add  ", "dim"), (quoted(choice), "cyan")]


def question_message(question: Question) -> str:
    remedy = " or ".join(map(quoted, question.choices))
    return f"{question.message} (add {remedy})" if remedy else question.message


def question_data(question: Question) -> dict[str, object]:
    return {
        "message": question.message,
        "position": position_data(question.position),
        "choices": [flags(choice) for choice in question.choices],
        "old_keys": question.old_keys,
        "new_keys": question.new_keys,
    }


def _heading(question: Question) -> Line:
    where = f"{place(question.position)}: " if question.position else ""
    return [("question: ", "bold yellow"), (where, "dim"), (question.message, "")]


def flags(answers: Answers) -> list[str]:
    """The command-line arguments that give these answers."""
    options = [
        *(("--map", f"{old}={new}") for old, new in answers.map),
        *(("--drop", glob) for glob in answers.drop),
        *(("--fresh", glob) for glob in answers.fresh),
    ]
    # By itself, a value that begins with a dash would be read as another option.
    return [w for pair in options for w in (["=".join(pair)] if pair[1][:1] == "-" else pair)]


def quoted(answers: Answers) -> str:
    """The same arguments, ready to paste into a shell."""
    return " ".join(map(_quote, flags(answers)))


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Only $'...' can spell what must not reach the terminal as it is.
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\x{byte:02x}"
        for byte in word.encode(errors="surrogatepass")
    )
    return f"$'{''.join(spelled)}'"
