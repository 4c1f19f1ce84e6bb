"""Lint names, comments and docstrings against `scripts/vocabulary.toml`.

Usage: `python scripts/lint_vocabulary.py [PATH...]`. Exits 1 if it reports a violation.

String literals are not checked, because they hold product copy and released API values. For the
same reason, a comment may quote a released name in backticks or double quotes.
"""

import ast
import io
import re
import sys
import tokenize
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_PATHS = ("app", "jobs", "migrations/env.py", "scripts", "templates", "tests", "wsgi.py")
CONFIG = tomllib.loads((ROOT / "scripts" / "vocabulary.toml").read_text())
VERBS = frozenset(CONFIG["verbs"].split())
BANNED_WORDS = {word: term for words, term in CONFIG["banned"].items() for word in words.split()}
BANNED_IN_NAMES = BANNED_WORDS | {
    word: term for words, term in CONFIG["banned_in_names"].items() for word in words.split()
}
ALLOWED_TERMS = re.compile("|".join(CONFIG["allowed_terms"]))
RELEASED_NAMES = frozenset(CONFIG["released_names"].split())
CONVENTIONAL_FUNCTIONS = frozenset(CONFIG["conventional_functions"].split())
# Functions with these decorators are read as values, or are named by their base class.
EXEMPT_DECORATORS = re.compile(r"property|setter|expression|declared_attr|fixture|override")

type Function = ast.FunctionDef | ast.AsyncFunctionDef
type Violation = tuple[int, str]  # line number, message


def split_words(text: str) -> list[str]:
    """Split prose, `snake_case` or `CamelCase` into lowercase words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", text)]


def find_banned_words(text: str, banned: dict[str, str]) -> Iterator[str]:
    for word in ALLOWED_TERMS.sub("", " ".join(split_words(text))).split():
        if word in banned:
            yield f"{word!r}: use {banned[word]}"


def lint_name(name: str, line_number: int) -> Iterator[Violation]:
    if name not in RELEASED_NAMES:
        # A test's name is a sentence, so it may use ordinary words such as "each".
        banned = BANNED_WORDS if name.startswith("test_") else BANNED_IN_NAMES
        for message in find_banned_words(name, banned):
            yield line_number, f"{name} has {message}"


def lint_prose(text: str, line_number: int) -> Iterator[Violation]:
    for message in find_banned_words(re.sub(r'`[^`]*`|"[^"]*"', "", text), BANNED_WORDS):
        yield line_number, f"comment has {message}"


def lint_function(function: Function, is_module_level: bool) -> Iterator[Violation]:
    """Require a leading verb. A method or a closure may omit the noun, which its owner supplies."""
    name = function.name
    decorators = " ".join(ast.unparse(node).partition("(")[0] for node in function.decorator_list)
    if (
        name.startswith(("__", "pytest_"))
        or name in CONVENTIONAL_FUNCTIONS
        or EXEMPT_DECORATORS.search(decorators)
    ):
        return
    words = split_words(name)
    if not words or words[0] not in VERBS:
        yield function.lineno, f"{name} does not start with a verb of vocabulary.toml"
    elif len(words) == 1 and is_module_level:
        yield function.lineno, f"{name} needs a noun after its verb"


def get_defined_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
            return name
        case ast.arg(arg=name) | ast.ExceptHandler(name=name) | ast.alias(asname=name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
    return None


def lint_python(source: str) -> Iterator[Violation]:
    module = ast.parse(source)
    for node in ast.walk(module):
        line_number = getattr(node, "lineno", 1)
        if name := get_defined_name(node):
            yield from lint_name(name, line_number)
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield from lint_function(node, is_module_level=node in module.body)
            case ast.Expr(value=ast.Constant(value=str(docstring))):
                yield from lint_prose(docstring, line_number)
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            yield from lint_prose(token.string, token.start[0])


def lint_template(source: str) -> Iterator[Violation]:
    """Check Jinja comments, and the names that `macro`, `set`, `with` and `for` define."""
    pattern = r"(?s)\{#(.*?)#\}|\{%-?\s*(?:macro|set|with|for)\s+([\w, ]+?)\s*(?:[(=%]| in )"
    for match in re.finditer(pattern, source):
        line_number = source.count("\n", 0, match.start()) + 1
        comment, names = match.groups()
        yield from lint_name(names, line_number) if names else lint_prose(comment, line_number)


def lint_file(path: Path) -> list[Violation]:
    lint_source = lint_python if path.suffix == ".py" else lint_template
    return sorted({*lint_name(path.stem, 1), *lint_source(path.read_text())})


def main(arguments: list[str]) -> int:
    roots = [Path(argument) for argument in arguments] or [ROOT / name for name in DEFAULT_PATHS]
    paths = [path for root in roots for path in (root, *sorted(root.rglob("*")))]
    reports = [
        f"{path}:{line_number}: {message}"
        for path in paths
        if path.suffix == ".py" or (path.suffix == ".html" and "templates" in path.parts)
        for line_number, message in lint_file(path)
    ]
    print("\n".join(reports) or "Vocabulary: no violations")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
