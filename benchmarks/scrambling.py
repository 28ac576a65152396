"""Rewrites a real script: every layer gets an opaque name, and independent statements a new order.

The rules are rough, so `benchmarks.scrambled` has the real library build each scrambled model.
"""

import ast
import re
from hashlib import sha256
from random import Random

_NOT_A_LAYER = re.compile(r"(?i)(cfg|config|cnf|args|params|outputs?|out|weights|kwargs)\W*$")
_TENSOR_METHODS = {"norm", "transpose", "mean", "std", "expand", "project", "scale", "bias", "q"}
_KEEPS_ORDER = re.compile(r"Sequential|Module(List|Dict)|CellList")
_READS_ORDER = re.compile(r"self\.(named_)?(children|cells|items|values)\(|self\._(modules|cells)")
_NAME_AT = {"getattr": 1, "hasattr": 1, "setattr": 1, "delattr": 1}
_NAME_AT |= dict.fromkeys(["add_module", "register_buffer", "register_parameter"], 0)
_HOLDS_KEYS = {"_tied_weights_keys", "base_model_prefix", "_input_embed_layer"}


def opaque(name):
    return "z" + sha256(name.encode()).hexdigest()[:7]


class Renamer(ast.NodeVisitor):
    def __init__(self, names, tree):
        self.names, self.in_layer = names, False
        imports = (x for x in ast.walk(tree) if isinstance(x, ast.Import | ast.ImportFrom))
        self.imported = {(x.asname or x.name).split(".")[0] for each in imports for x in each.names}

    def new(self, name):
        return opaque(name) if name in self.names else name

    def is_layer(self, owner, name):
        text = ast.unparse(owner)
        root = re.match(r"\w*", text)[0]
        if text == "self":
            return self.in_layer
        if text.split(".")[0] in self.imported or _NOT_A_LAYER.search(text):
            return False
        return name not in _TENSOR_METHODS or (root, name) == ("self", "norm")

    def rename_strings(self, node):
        for each in ast.walk(node):
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                each.value = re.sub(r"\w+", lambda found: self.new(found[0]), each.value)

    def visit_ClassDef(self, node):
        outer = self.in_layer
        is_data = any("dataclass" in ast.unparse(each) for each in node.decorator_list)
        self.in_layer = not (is_data or re.search(r"Cfg|Conf(ig)?$", node.name))
        for each in node.body if self.in_layer else ():
            if isinstance(each, ast.FunctionDef):
                each.name = self.new(each.name)
            elif isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) in _HOLDS_KEYS:
                self.rename_strings(each.value)
        self.generic_visit(node)
        self.in_layer = outer

    def visit_Attribute(self, node):
        if node.attr in self.names and self.is_layer(node.value, node.attr):
            node.attr = opaque(node.attr)
        self.generic_visit(node)

    def visit_Call(self, node):
        called = getattr(node.func, "attr", getattr(node.func, "id", ""))
        index = _NAME_AT.get(called)
        if index is not None and isinstance(name := [*node.args, None, None][index], ast.Constant):
            if index == 0 or self.is_layer(node.args[0], name.value):
                self.rename_strings(name)
        elif called == "OrderedDict" and node.args and isinstance(node.args[0], ast.List):
            for pair in node.args[0].elts:
                if isinstance(pair, ast.Tuple) and isinstance(pair.elts[0], ast.Constant):
                    self.rename_strings(pair.elts[0])
        self.generic_visit(node)


def _effects(statement, is_constructor):
    """The variables that an assignment reads and writes, or None if it must stay where it is."""
    if not isinstance(statement, ast.Assign):
        return None
    reads, writes, own = set(), set(), set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            own.add(node.value)
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            is_own = is_constructor and called.startswith(("self.", "super("))
            if is_own or re.search(r"(pop|next|update|setdefault|_)$", called):
                return None
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            return None
        if isinstance(node, ast.Name | ast.Attribute) and node not in own:
            if ast.unparse(node) == "self":
                return None
            (writes if isinstance(node.ctx, ast.Store) else reads).add(ast.unparse(node))
    return reads, writes


def _shuffled(body, is_constructor, random):
    effects = [_effects(each, is_constructor) for each in body]

    def commute(first, second):
        a, b = effects[first], effects[second]
        return a and b and not (a[1] & (b[0] | b[1]) or b[1] & a[0])

    waiting = list(range(len(body)))
    while waiting:
        free = [x for i, x in enumerate(waiting) if all(commute(y, x) for y in waiting[:i])]
        waiting.remove(chosen := random.choice(free))
        yield body[chosen]


def scramble(source, names):
    tree, random = ast.parse(source), Random(source)
    for owner in (each for each in tree.body if isinstance(each, ast.ClassDef)):
        bases = " ".join(map(ast.unparse, owner.bases))
        if _KEEPS_ORDER.search(bases) or _READS_ORDER.search(ast.unparse(owner)):
            continue
        for method in owner.body:
            if re.match(r"__init__|_?forward|construct", getattr(method, "name", "")):
                for block in [x for x in ast.walk(method) if type(getattr(x, "body", 0)) is list]:
                    block.body = list(_shuffled(block.body, method.name == "__init__", random))
    Renamer(names, tree).visit(tree)
    return ast.unparse(tree)
