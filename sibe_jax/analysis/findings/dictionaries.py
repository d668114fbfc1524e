"""Lexicon files: LIWC's .dic and .dicx, and Empath's table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from sibe_jax.analysis.findings.lexicon import ANY_WORD, Lexicon, Pattern, Term, tokens_of
from sibe_jax.analysis.findings.sheets import read_rows
from sibe_jax.corpus.cleaning import clean
from sibe_jax.corpus.files import read_lines
from sibe_jax.corpus.records import as_text, quoted
from sibe_jax.errors import InputError

MAX_BYTES = 5_000_000
MAX_CATEGORIES = 2000
# 131, or LIWC2007's "<of>131/125" (131 before "of", else 125) and "(02 134)125" (after those categories).
_CODE = re.compile(
    r"(?:<(?P<next>[^<>]+)>|\((?P<last>[\d ]+)\))?(?P<then>\d{1,9})(?:/(?P<otherwise>\d{1,9}))?"
)
_FIELD = re.compile(r"(?:\([^()]{0,100}\)|[^\s,])+")
# One star that no letter follows, unlike those of f*ck and f**k.
_WILDCARD = re.compile(r"(?<=[^*])\*(?![\w*])")
# LIWC2015's "(could not) like" and "(53) like*".
_CONDITION = re.compile(r"\(([\w' ]+)\) +(\w.*)")


def read_lexicon(path: Path, encoding: str | None = None) -> Lexicon:
    """Reads a .dic file or a table, as `encoding` or else as UTF-8."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a lexicon can have at most {MAX_BYTES // 10**6} MB; check --lexicon.")
    is_table = path.suffix.lower() in (".dicx", ".csv", ".tsv", ".xlsx")
    lexicon = _read_table(path, encoding) if is_table else _read_dic(path, encoding)
    if not any(lexicon.terms.values()):
        raise InputError(f"{path}: no word has a category; check that the file is whole.")
    if len(lexicon.categories) > MAX_CATEGORIES:
        raise InputError(f"{path}: a lexicon can have at most {MAX_CATEGORIES:,} categories; remove some.")
    return lexicon


def read_empath(path: Path) -> Lexicon:
    """A line for each category: its name, then its terms, with _ between a phrase's words."""
    rows = [line.strip().split("\t") for line in read_lines(path)]
    categories, terms = sorted({row[0] for row in rows}), defaultdict(set)
    for name, *words in rows:
        for word in filter(None, words):
            terms[Term(_tokens(word.replace("_", " "), str(path)))].add(categories.index(name))
    return Lexicon(categories, dict(terms))


def _read_dic(path: Path, encoding: str | None) -> Lexicon:
    """A line with %, the numbered categories, another %, and then each term with its categories' numbers."""
    columns: dict[int, int] = {}
    names: list[str] = []
    terms: dict[Term, set[int]] = defaultdict(set)
    section = 0
    for number, raw in enumerate(read_lines(path, encoding), 1):
        line, place = raw.strip(), f"{path}, line {number}"
        if line == "%":
            section += 1
        elif line and section == 1:
            code, name = (*line.split(maxsplit=1), "")[:2]
            if not (code.isdecimal() and len(code) < 10 and name):
                raise InputError(
                    f"{place}: {quoted(line)} is not a category's number and name;"
                    " a line with only % must end the categories."
                )
            name = " ".join(name.split())
            if int(code) in columns or name in names:
                raise InputError(f"{place}: an earlier category has this number or name; change one.")
            columns[int(code)] = len(names)
            names.append(name)
            if len(names) > MAX_CATEGORIES:
                raise InputError(f"{place}: a lexicon can have at most {MAX_CATEGORIES:,} categories.")
        elif line and section:
            for term, categories in _entries(line, columns, place):
                terms[term] |= categories
    if section < 2:
        raise InputError(
            f"{path}: not a LIWC dictionary, whose categories stand between two lines with only %."
        )
    return Lexicon(names, dict(terms))


def _entries(line: str, columns: Mapping[int, int], place: str) -> Iterator[tuple[Term, set[int]]]:
    def column(code: str) -> int:
        if len(code) > 9 or int(code) not in columns:
            raise InputError(
                f"{place}: there is no category {code}; add it between the % lines, or remove it."
            )
        return columns[int(code)]

    def among(codes: str) -> tuple[Pattern, ...]:
        return (frozenset(map(column, codes.split())),)

    text, tab, rest = line.partition("\t")
    if not tab:
        fields = list(_FIELD.finditer(line))
        last = max((n for n, field in enumerate(fields) if not n or not _CODE.fullmatch(field[0])), default=0)
        end = fields[last].end() if fields else len(line)
        text, rest = line[:end], line[end:]
    codes = [code for field in _FIELD.findall(rest) if (code := _CODE.fullmatch(field))]
    if not codes or len(codes) < len(_FIELD.findall(rest)):
        raise InputError(f"{place}: {quoted(line)} is not a term followed by its categories' numbers.")
    before: tuple[Pattern, ...] = ()
    if condition := _CONDITION.fullmatch(text):
        context, text = condition.groups()
        before = among(context) if context.replace(" ", "").isdecimal() else _tokens(context, place)
    term = Term(_tokens(text, place), before)
    # What each code gives where its own condition holds, and elsewhere.
    outcomes: list[tuple[Term, str, str | None]] = []
    for code in codes:
        own = term._replace(after=_tokens(code["next"], place)) if code["next"] else term
        own = own._replace(before=among(code["last"])) if code["last"] else own
        outcomes.append((own, code["then"], code["then"] if own == term else code["otherwise"]))
    for case in dict.fromkeys([term, *(own for own, _, _ in outcomes)]):
        given = (then if own == case else otherwise for own, then, otherwise in outcomes)
        yield case, {column(code) for code in given if code}


def _read_table(path: Path, encoding: str | None) -> Lexicon:
    """LIWC-22's form: a column of terms named DicTerm, and an X under each of a term's categories."""
    names: dict[str, int] = {}
    terms: dict[Term, set[int]] = defaultdict(set)
    advice = "give a .dic file, or a table as LIWC-22 saves it"
    for place, term, cells in read_rows(path, "DicTerm", advice, encoding=encoding):
        for name, cell in cells:
            mark, column = as_text(cell).strip().casefold(), names.setdefault(name, len(names))
            if mark in ("x", "1"):
                terms[Term(_tokens(term, place))].add(column)
            elif mark not in ("", "0"):
                raise InputError(f"{place}: {quoted(cell)} is not an X or blank; weights aren't supported.")
    return Lexicon(list(names), dict(terms))


def _tokens(term: str, place: str) -> tuple[str, ...]:
    """Split as messages are. A * is a wildcard where it ends a word, or stands for a later word."""
    if re.search(r"^/.{3,}/$|(^| )\*\w", term.strip()):
        raise InputError(
            f"{place}: {quoted(term)} can't be matched; a term's only wildcard is * after a word."
        )
    tokens: list[str] = []
    for chunk in clean(term).split():
        # In a face such as :* the star is itself.
        *stems, rest = _WILDCARD.split(chunk) if any(map(str.isalnum, chunk)) else [chunk]
        for stem in stems:
            tokens += _stem_tokens(stem)
        tokens += [ANY_WORD] if chunk == "*" and tokens else tokens_of(rest)
    if not tokens:
        raise InputError(f"{place}: the term is blank; fill it in or remove the line.")
    return tuple(tokens)


def _stem_tokens(stem: str) -> list[str]:
    """Of all that starts with `stem`. A letter put after it joins its last word, or starts a new one."""
    *tokens, last = tokens_of(stem + "a")
    if last != "a":
        return [*tokens, last[:-1] + "*"]
    # Each character of a script without spaces is a word already.
    return [*tokens[:-1], tokens[-1] + "*"] if tokens[-1][0].isalnum() else [*tokens, ANY_WORD]
