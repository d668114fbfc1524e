"""Phone numbers, bank accounts and wallets, told apart from dates, counts and prices."""

import re

PHONE, ACCOUNT = "[phone]", "[account]"

# A wallet, a key or a hash: too long for a word. TON's wallets hold - and _ too.
_CODE = re.compile(r"(?<![A-Za-z0-9])(?:[EU]Q[A-Za-z0-9_-]{46}|[A-Za-z0-9]{25,}+)")
_DIGITS, _CAPITAL = re.compile(r"\d+"), re.compile("[A-Z]")
# In fours. Letters alone are a bank's code if digits follow them, and otherwise the sentence's next word.
_IBAN = re.compile(
    r"""(?<![a-z0-9]) [a-z]{2}[ ]?\d\d
    (?:[ .-]? (?=[a-z]{0,4}[ .-]?[a-z]{0,3}\d) (?![a-z]{1,3}[ .-]) [a-z0-9]{4}){2,7}
    (?:[ .-]? (?=[a-z]{0,2}\d) [a-z0-9]{1,3})? (?![a-z0-9])""",
    re.VERBOSE | re.IGNORECASE,
)
_FEWEST_IBAN_DIGITS, _MOST_PHONE_DIGITS, _MOST_NUMBERS_IN_A_HASHTAG = 10, 15, 3

_SEVEN_DIGITS = re.compile(r"\d(?:\D{0,7}+\d){6}")
# With the marks that make a digit an emoji.
_DIGIT = r"\d(?:\ufe0f?\u20e3)?"
_DASH = r"[-\u058a\u2010-\u2015\u2043\u2212\u2500\u2501\u2796\u2e3a\u2e3b\u301c\u30fc~]\ufe0f?"
_MARK = rf"(?:{_DASH}|[./_*|·•∙⋅・。‧●⸱⸳᛫◦▪\u0332\u203f\u2017]|[\[(](?:[.-]|dot)[\])])"
_NUMBER = re.compile(
    rf"(?:\+ ?)?(?:\( ?(?:\+ ?)?)?{_DIGIT}"
    rf"(?:(?:[ ()]{{0,3}}| ?\)? ?{_MARK}{{1,2}} ?(?:\( ?)?){_DIGIT}){{6,}}+"
)

_YEAR, _BETWEEN, _TO = r"(?:1[5-9]|20)\d\d", rf"[ ]?(?:{_DASH}|[./_])[ ]?", rf"[ ]?{_DASH}[ ]?"
_DAY, _MONTH, _HOUR = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])", r"(?:[01]?\d|2[0-4])"
_DAY_AND_MONTH = rf"(?:{_DAY}{_BETWEEN}{_MONTH}|{_MONTH}{_BETWEEN}{_DAY})"
_DATE = rf"(?:{_YEAR}{_BETWEEN}{_MONTH}{_BETWEEN}{_DAY}|{_DAY_AND_MONTH}{_BETWEEN}{_YEAR})"
_SHORT_DATE = rf"(?:{_DAY}[ ]?/[ ]?){{2}}\d\d"
_DOTTED_DATE, _DASHED_DATE = r"(?:\d\d?\.){2}\d\d", r"(?:\d\d?-){2}\d\d"
_TIME = rf"{_HOUR}\.[0-5]\d"
_ROUND = r"[1-9]\d{0,2}(?:[ .]?\d00)?(?:[ .]?000)*(?<=00)"
_HARMLESS = re.compile(
    rf"""(?:\(\ ?)? (?: (?:{_DAY}{_TO})? (?:{_DATE}|{_SHORT_DATE})
            (?: (?:[ ]\(?|{_TO}|[ ]\.[ ])[ ]?(?:{_DATE}|{_SHORT_DATE}|{_TIME}|\d{{1,2}}) )?
        | (?={_DAY_AND_MONTH}\D) (?: {_DOTTED_DATE} (?:{_TO}{_DOTTED_DATE}|[ ]{_TIME}|[ ]{_HOUR})
            | {_DASHED_DATE}[ ]{_HOUR} | {_DAY}/{_DAY}[ ]{_YEAR} )
        | (?:\d\d?[ ])? {_YEAR} (?:(?:{_BETWEEN}|\ ){_YEAR})+ | (?:[ ]?{_YEAR}/\d\d){{2,}}
        | {_TIME}{_TO}{_TIME} | {_ROUND}{_TO}{_ROUND}
        | \d{{1,3}} \.0\. \d{{4,5}} \. \d{{1,4}}  # A version.
        | [1-9] (?:[ ]\d{{3}}){{2}} | [1-9]\d? (?:\.\d{{3}}){{2}}
        | [1-9]\d{{0,2}} (?:[ .]?\d{{3}})? (?:(?:[ ]|[ ]?\.[ ]?)000){{2,}}
        | [1-9]\d{{0,2}} (?:[ .]\d00[ .]000 | 0{{5,}}) | \d\.\d+
        | \d{{1,6}}[ ]?\*[ ]?\d{{1,6}} | [1-9]\d{{4,6}}\.\d\d? )""",
    re.VERBOSE,
)
# Any one figure is a quantity if a currency or a unit stands beside it.
_FIGURE = re.compile(r"[1-9]\d{0,2}(?:[ .]?\d{3}){1,3}(?:\.\d\d?)?|\d{1,3}\.\d+")
_CURRENCY = r"(?:[$€£¥₽₹₩]|\b(?:usd|eur|gbp|chf|sgd|rub)\b)"
_CURRENCY_BEFORE = re.compile(rf"{_CURRENCY} ?$", re.IGNORECASE)
_UNIT_AFTER = re.compile(
    rf"""[ ]?(?:{_CURRENCY}(?![ ]?\d) | % | (?:dollars|euros?|pounds|people|deaths|dead|cases|doses|votes
        |injuries|reports|views|subscribers|children|bytes|km|miles|tons
        |personas|muertos|dosis|menschen|tote|dosen|рублей|человек)\b)""",
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_CURRENCY = 5


def mask_accounts(cleaned: str) -> str:
    """A cleaned text with ACCOUNT in place of each wallet and IBAN."""
    cleaned = _CODE.sub(lambda found: ACCOUNT if _is_code(found) else found[0], cleaned)
    if _SEVEN_DIGITS.search(cleaned):
        return _IBAN.sub(lambda found: ACCOUNT if _is_iban(found[0]) else found[0], cleaned)
    return cleaned


def mask_numbers(cleaned: str) -> str:
    """A cleaned text with a mask for each run of seven or more digits that reads as no date or quantity."""
    return _NUMBER.sub(_masked_number, cleaned) if _SEVEN_DIGITS.search(cleaned) else cleaned


def _is_code(found: re.Match[str]) -> bool:
    """Random characters hold several numbers, or about as many capitals as small letters."""
    run, numbers = found[0], len(_DIGITS.findall(found[0]))
    if found.string.endswith("#", 0, found.start()):  # A hashtag can have capitals and a few numbers.
        return numbers > _MOST_NUMBERS_IN_A_HASHTAG
    return numbers > 1 or 0.3 < len(_CAPITAL.findall(run)) / len(run) < 0.8


def _is_iban(run: str) -> bool:
    """Two letters and a space are more often a word, as in "in 20 2020 2021", unless they are capitals."""
    return _digits_in(run) >= _FEWEST_IBAN_DIGITS and (run[2] != " " or run[:2].isupper())


def _digits_in(run: str) -> int:
    return sum(map(str.isdecimal, run))


def _masked_number(found: re.Match[str]) -> str:
    number, text, start = found[0], found.string, found.start()
    has_unit = _UNIT_AFTER.match(text, found.end()) or _CURRENCY_BEFORE.search(
        text, max(0, start - _LONGEST_CURRENCY), start
    )
    if _HARMLESS.fullmatch(number) or (has_unit and _FIGURE.fullmatch(number)):
        return number
    return PHONE if _digits_in(number) <= _MOST_PHONE_DIGITS else ACCOUNT
