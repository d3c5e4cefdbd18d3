"""What people call their columns, and which column plays which part."""

import re
import unicodedata
from collections.abc import Sequence

from nearkin.errors import InputError
from nearkin.wording import listed


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


USERS = _words(
    "user uid customer cust client member reader visitor account buyer shopper reviewer listener viewer "
    "person player student subscriber kunde kunden benutzer nutzer cliente usuario utilisateur пользователь "
    "用户 客户 顾客"
)
ITEMS = _words(
    "item iid product prod sku stock asin isbn movie film book artist song track album article game video "
    "place venue business recipe course anime show post paper page content artikel produkt produit producto "
    "товар 商品 物品"
)
SOURCES = _words("source src from fromnode linksource citing")
LINKS = _words("link wikilink target dst destination to tonode linktarget cited tag keyword")
RATINGS = _words("rating score star overall grade bookrating userrating starrating bewertung 评分")
COUNTS = _words(
    "count quantity qty weight play playcount listen click view purchase visit unit frequency menge anzahl "
    "cantidad quantité 数量 like liked clicked purchased"
)
VALUES = _words("value val")
TIMES = _words("timestamp datetime date time ts day when datum fecha 时间 日期")
TITLES = _words("title name titel titre título nombre nom 标题 名称")
_OTHER_DATES = ("birth", "dob", "releas", "publi", "signup", "regist", "join", "expir", "ship", "deliver")
_OTHERS = _words("id price genre category brand author year description tags country age gender")
_KNOWN = USERS | ITEMS | SOURCES | LINKS | RATINGS | COUNTS | VALUES | TIMES | TITLES | _OTHERS
_SUFFIX = re.compile(r"(.+?)(?:(u?id|no|nr|number|nummer|code|key|idx|编号)|(name|title|email))$")


def words_for(noun: str) -> frozenset[str]:
    """What the rows of a catalogue may be called."""
    return USERS if noun == "user" else LINKS if noun == "link" else ITEMS | {"catalog", "catalogue"}


def key(name: str) -> str:
    """A name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def tokens(name: str) -> list[str]:
    """The words of a name such as `InvoiceDate` or `order_date`."""
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).casefold())


def stem(name: str, words: frozenset[str]) -> tuple[int, str] | None:
    """Which of the words a name stands for, after its rank: `user_id` 0, `user` 1, `user_name` 2."""
    plain = key(name)
    for word in (plain, plain.removesuffix("s")):
        if word in words:
            return 1, word
    for word in (plain.removesuffix("id"), plain.removeprefix("id")):
        if word in words:
            return 0, word
    match = _SUFFIX.match(plain)
    return (0 if match[2] else 2, match[1]) if match and match[1] in words else None


def is_known(name: str) -> bool:
    return stem(name, _KNOWN) is not None


def is_time(name: str) -> bool:
    """`order_date` and `created_at` are. `play_time` may be a duration."""
    words = tokens(name)
    if key(name) in TIMES or key(name) in ("eventtime", "ordertime", "unixtime", "unixreviewtime", "created"):
        return True
    dated = {"date", "datetime", "timestamp"} & {*words} or words[1:][-1:] in (["at"], ["on"])
    return bool(dated) and not is_other_date(name)


def is_other_date(name: str) -> bool:
    """`birth_date` says nothing of when a row happened."""
    return any(word.startswith(_OTHER_DATES) for word in tokens(name))


def given(columns: Sequence[str], choice: str | int, option: str) -> str:
    """The column that an option names, by its name or its position from 1."""
    named = [name for name in columns if name == choice] or [n for n in columns if key(n) == key(str(choice))]
    if named and isinstance(choice, str):
        return named[0]
    if str(choice).isdecimal() and 1 <= int(choice) <= len(columns):
        return columns[int(choice) - 1]
    raise InputError(f"{option}: there is no column {choice!r}; choose from {listed(columns)}")


def matching(columns: Sequence[str], words: frozenset[str]) -> list[str]:
    """The best column for each of the words: more than one means a doubt."""
    found = sorted((match, name) for name in columns if (match := stem(name, words)))
    found = [(match, name) for match, name in found if match[0] < 2] or found
    return [name for (rank, word), name in found if not any(w == word and r < rank for (r, w), _ in found)]
