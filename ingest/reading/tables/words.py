"""The words by which totals, details and footnotes are known, in the languages that docs/reading.md lists."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import lru_cache

from ingest.schema import evidence as kind
from ingest.schema.spelling import kinds_of


def _set(*words: str) -> frozenset[str]:
    return frozenset(" ".join(words).split())


# Written without spaces, as they are compared.
_IDEOGRAPHIC = _set("合计 总计 小计 共计 累计 汇总 合計 総計 總計 小計 共計 累計 集計 총계 소계 합계")
_NEVER_NAMES = _IDEOGRAPHIC | _set(
    "grandtotal grandtotals subtotal subtotals gesamtsumme zwischensumme endsumme gesamtergebnis teilergebnis",
    "soustotal totalgénéral totalgeneral subtotales totalgeral subtotais subtotale totalecomplessivo totalegenerale",
    "subtotaal eindtotaal totaalgeneraal sumatotal",
)
TOTALS = _NEVER_NAMES | _set(
    "total totals sum overall summe summen gesamt insgesamt gesamtbetrag ergebnis totaux somme totales suma totale",
    "totali somma totaal totalen som totais soma totalt summa razem celkem toplam yhteensä összesen итого всего 計",
)
SUMMARIES = _set(
    "all alle tous todos tutti summary result average avg mean durchschnitt mittelwert moyenne promedio media média",
    "gemiddelde 平均",
)
BALANCE = r"(?i)\bbalances?\b|saldo\b|kontostand\b|\bsolde\b|(?:brought|carried) forward|余额|残高"
_END_BALANCE = (
    r"(?i)(?:opening|closing|beginning|starting|ending) balance|(?:anfangs|end|schluss|begin|eind)saldo|"
    r"(?:alter|neuer) (?:kontostand|saldo)|(?:solde|saldo) (?:ini[tcz]iale?|finale?|anterior)|期[初末]余额"
)
_COUNT = (
    r'(?i)[(" ]*(?:\d+|no|keine|aucune?|sin|nessun[ao]?|geen|sem)[",; ]+'
    r"(?:rows?|records?|results?|data|zeilen|daten|datensätze|lignes?|données?|registros|datos|righe|dat[io]|dados)\b"
)
RULE = r"[-=+|*_ ]*(?:----|====|\*\*\*\*|____)[-=+|*_ ]*"
CURRENCY = r"^(?:[A-Z]{3}|Rs\.?|kr\.?)\s|\s?(?:[A-Z]{3}|kr\.?|zł|Kč|Ft|lei|円|元)$"
_DETAILS = _set(
    "account report from to start end period range date time zone timezone generated created exported updated printed",
    "currency balance rows records count id number no name filter filters version source user owner type iban bic",
    "credits debits deposits withdrawals fees statement page client customer advertiser company property",
    "konto bericht von bis zeitraum datum stand erstellt währung inhaber nummer nr kunde blz bank anzahl",
    "compte rapport période devise numéro titulaire cuenta informe desde hasta periodo período fecha moneda",
    "titular número conto data valuta intestatario numero rekening periode conta relatório moeda",
)
_COMPOUND_DETAIL = re.compile(
    r"(?:konto|nummer|datum|zeitraum|inhaber|name|währung|日期|账号|账户|时间|期間|日時|番号)$"
)
_LINKS = _set("on by at as of am um de du des del di do da le el il op em van")
_COLUMN_NAME = re.compile(
    r"(?i)(?:\w+[ _])?(?:id|key|name|code|type|category|status|description|title|label|value|metric|total|amount|count|"
    r"quantity|price|cost|spend|revenue|sales|clicks|date|region|country|city|product|item|sku|campaign|channel|"
    r"customer|department|team|role|owner|manager|e-?mail|phone|address|colou?r|size|comment|notes?)"
)
_KEY_NAME = re.compile(
    r"(?i)(?:^|[\W_])(?:id|no|nr|key|code|ref|year|account|konto|order|invoice|row|index)\W*$|n[uú]m[bm]?er?o?$|(?-i:[a-z]I[Dd])$"
)
_MARK = re.compile(
    r"\s*(?:[*©†‡※¹²³⁴-⁹]|#+(?!\w)|//|--+\s*\w|```|\(\d+ \w|[(\[]?(?:\d{1,2}|[a-z])[)\]] ?[^\W\d]|"
    r"(?i:sources?|notes?|quellen?|hinweise?|anmerkung|fuente|fonte|bron|notas?|注|出典|来源)\s*\d?\s*[:：])"
)
_TOKEN = re.compile(r"[^\W_]+")
_LETTER = re.compile(r"[^\W\d]\s*[^\W\d]|計")
_LONGEST = 200


class Word(IntEnum):
    """How plainly a cell names a total."""

    NONE = 0
    INSIDE = 1  # Account total for March
    EDGE = 2  # East Total, Colgate Total
    BARE = 3  # Total, which is also a company
    LABEL = 4  # Total: Account


def totals_word(cell: str) -> Word:
    return Word.NONE if len(cell) > _LONGEST else _totals_word(cell)  # so that the cache keeps no long cell alive


@lru_cache(maxsize=1 << 12)
def _totals_word(cell: str) -> Word:
    if not _LETTER.search(cell):
        return Word.NONE
    text = cell.casefold()
    tokens = _TOKEN.findall(text)
    head, *rest = re.split("[:：]", text, maxsplit=1)
    joined = "".join(tokens)
    if rest and "".join(_TOKEN.findall(head)) in TOTALS:
        return Word.LABEL
    if joined in TOTALS:
        return Word.BARE
    if tokens and (
        not TOTALS.isdisjoint((tokens[0], tokens[-1], "".join(tokens[:2])))
        or tokens[-1].endswith("summe")
        or not _IDEOGRAPHIC.isdisjoint((joined[:2], joined[-2:]))
    ):
        return Word.EDGE
    is_inside = not TOTALS.isdisjoint(tokens) or (not text.isascii() and any(word in joined for word in _IDEOGRAPHIC))
    return Word.INSIDE if is_inside else Word.NONE


def is_never_a_name(cell: str) -> bool:
    """Like `Subtotal`, and unlike `Total`."""
    return "".join(_TOKEN.findall(cell.casefold())) in _NEVER_NAMES


def names_summary(cell: str) -> bool:
    """Like `All` or `Average`, which are too common as values to count for more than a hint."""
    return cell.strip(" *:").casefold() in SUMMARIES


def names_balance(cell: str) -> bool:
    return bool(re.search(BALANCE, cell))


def names_end_balance(cell: str) -> bool:
    """Like `Closing balance`, and unlike `Balance transfer`."""
    return not cell[:1].isdigit() and bool(re.fullmatch(_END_BALANCE, cell.strip()))


def counts_rows(text: str) -> bool:
    return bool(re.match(_COUNT, text))


def is_rule(cells: list[str]) -> bool:
    """Like `-----,--`, which programs print below the names or above a total. Short dashes alone are missing values."""
    return bool(re.fullmatch(RULE, " ".join(cells))) if cells[0][:1] in "-=+|*_ " else False


def is_priced(cell: str) -> bool:
    """Like `10.50 EUR`, which is stored as text but adds up as a figure."""
    bare = re.sub(CURRENCY, "", cell) if len(cell) <= _LONGEST else cell
    return bare != cell and bool(kinds_of(bare) & kind.NUMBER)


def names_detail(cell: str) -> bool:
    """Like `Account ID`, `Created by`, `Date de début` or anything with a colon, and unlike `Account 7`."""
    tokens = _TOKEN.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", cell[:_LONGEST]).casefold())
    while len(tokens) > 1 and tokens[-1] in _LINKS:
        tokens.pop()
    if not tokens or cell.lstrip().startswith("/"):
        return False
    head = tokens[0] if len(tokens) > 2 and tokens[1] in _LINKS else tokens[-1]
    return ends_in_colon(cell) or head in _DETAILS or bool(_COMPOUND_DETAIL.search(head))


def ends_in_colon(cell: str) -> bool:
    return cell.rstrip().endswith((":", "："))


def names_column(cell: str) -> bool:
    return bool(_COLUMN_NAME.fullmatch(cell.strip()))


def names_key(cell: str) -> bool:
    return bool(_KEY_NAME.search(cell.strip())) and not re.search(r"(?i)\b(?:of|per|count|total|anzahl)\b", cell)


def has_footnote_mark(cell: str) -> bool:
    return bool(_MARK.match(cell))


def is_sentence(cell: str) -> bool:
    return len(cell.split(maxsplit=2)) > 2 or cell.rstrip().endswith("。")
