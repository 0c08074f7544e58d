"""An external checker: a SAT solver proves that a shortened Boolean formula means what the original does.

    workings grade examples/checker/outputs.jsonl --reward checker:examples/checker/equivalent.py
    workings run examples/checker/outputs.jsonl --reward checker:examples/checker/equivalent.py --out runs/logic

Any formula that is equivalent and short enough is right, so there is no reference answer to compare with. This file
runs in the sandbox. To use a program such as Lean or Z3, write the answer to a file and `subprocess.run` it here.
"""

import ast
import re

from sympy import And, Not, Or, Symbol, Xor, satisfiable

OPERATORS = {ast.BitAnd: And, ast.BitOr: Or, ast.BitXor: Xor}


def read(node):
    """A formula from a syntax tree. The answer is never given to `eval`, where it could rewrite this checker."""
    match node:
        case ast.Name(name):
            return Symbol(name)
        case ast.UnaryOp(ast.Invert(), operand):
            return Not(read(operand))
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](read(left), read(right))
    raise ValueError("only variables, ~, &, | and ^ are allowed")


def check(task, answer):
    original = read(ast.parse(task["formula"], mode="eval").body)
    stated = re.findall(r"^Answer:(.*)$", answer, re.MULTILINE)
    if len(stated) != 1:
        return False, "there must be one line that starts with 'Answer:'"
    # A fault in the answer is returned as False. An exception would mean that the checker is at fault.
    try:
        tree = ast.parse(stated[0].strip(" `"), mode="eval").body
        formula = read(tree)
    except (SyntaxError, ValueError) as error:
        return False, f"the formula cannot be read: {error}"
    size = sum(isinstance(node, ast.Name) for node in ast.walk(tree))
    if size > task["most"]:
        return False, f"variables occur {size} times, and the most allowed is {task['most']}"
    if counterexample := satisfiable(Xor(original, formula)):
        return False, f"the formulas differ at {counterexample}"
    return True, "no assignment tells the formulas apart"
