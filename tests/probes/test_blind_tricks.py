"""A model that only reasons from its prompt is never accused, and one that remembers is still caught."""

import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

from prober.probes.base import plan_probe
from prober.subjects.table import Table
from prober_providers.exchange import Reply
from tests.probes.kit import (
    FEATURE_COMPLETION,
    FIRST_TOKEN,
    HEADER,
    ROW_COMPLETION,
    judge,
)
from tests.probes.tables import brief

ROWS = 400
START = datetime(2019, 3, 4, 6)
PLACES = [f"{name} {kind}" for name in ("Elm", "Oak", "Mill", "Dock") for kind in ("Road", "Park", "Gate")]


def table_from(rows):
    return Table.from_text(pd.DataFrame(rows, dtype=object).to_csv(index=False))


# Each of these yields rows. The carried columns follow from the rows before and from a choice among a few values.


def ledger(rng, money="{:.2f}"):
    balance = 5000.37
    while True:
        opening, amount = balance, rng.choice([-101.13, 17.29, 83.71])
        balance += amount
        yield {"opening": money.format(opening), "amount": amount, "closing": money.format(balance)}


def ledger_in_dollars(rng):
    return ledger(rng, "${:,.2f}")


def debits_and_credits(rng):
    balance = 900
    while True:
        debit, credit = rng.choice([(71, ""), (13, ""), ("", 29), ("", 53)])
        balance += (credit or 0) - (debit or 0)
        yield {"balance": balance, "debit": debit, "credit": credit}


def trips(rng, back=1, share=1.0):
    ends = PLACES[:back]
    while True:
        start = ends[-back] if rng.random() < share else rng.choice(PLACES)
        ends.append(rng.choice(PLACES))
        yield {"start": start, "end": ends[-1]}


def trips_of_three_vans(rng):
    return trips(rng, back=3)


def trips_sometimes_chained(rng):
    return trips(rng, share=0.3)


def heart(rng, step=0):
    while True:
        stop = -step
        for _ in range(rng.choice([1, 2, 2])):
            start = stop + step
            stop = start + rng.randrange(1, 400)
            yield {"start": start, "stop": stop}


def ranges(rng):
    return heart(rng, step=1)


def periods(rng, form="%Y-%m-%d", unit=timedelta(days=1)):
    while True:
        end = START + rng.randrange(900) * unit
        for _ in range(2):
            start, end = end + unit, end + rng.randrange(2, 60) * unit
            yield {"start": f"{start:{form}}", "end": f"{end:{form}}"}


def periods_day_first(rng):
    return periods(rng, "%d/%m/%Y")


def shifts(rng):
    return periods(rng, "%I:%M %p", timedelta(minutes=5))


def start_and_duration(rng, spell=str):
    while True:
        start = rng.randrange(5000)
        for _ in range(3):
            duration = rng.randrange(1, 200)
            yield {"start": spell(start), "duration": duration}
            start += duration


def moment_and_minutes(rng):
    return start_and_duration(rng, lambda minutes: str(START + timedelta(minutes=minutes)))


def stock_less_sales(rng):
    left = 0
    while True:
        row = {"left": left, "stock": rng.randrange(500, 900), "sold": rng.randrange(400)}
        left = row["stock"] - row["sold"]
        yield row


def accounts(rng):
    balances = dict.fromkeys(["ann", "bob", "cy", "dee", "ed", "flo"], 0)
    while True:
        name = rng.choice(list(balances))
        opening, balances[name] = balances[name], rng.randrange(10_000)
        yield {"opening": opening, "account": name, "closing": balances[name]}


def schedule(frequency, form):
    def days(rng):
        while True:
            for day in pd.date_range(START + timedelta(days=rng.randrange(9000)), periods=4, freq=frequency):
                yield {"when": f"{day:{form}}"}

    days.__name__ = f"every {frequency} as {form}"
    return days


CARRIED = [
    (ledger, {"opening", "closing"}),
    (ledger_in_dollars, {"opening", "closing"}),
    (debits_and_credits, {"balance"}),
    *((rows, {"start"}) for rows in (trips, trips_of_three_vans, trips_sometimes_chained, heart, ranges)),
    *((rows, {"start"}) for rows in (periods, periods_day_first, shifts, start_and_duration, moment_and_minutes)),
    (stock_less_sales, {"left"}),
    (accounts, {"opening"}),
    *(
        (schedule(*how), {"when"})
        for how in [
            ("D", "%m/%d/%y"),
            ("B", "%a %d %b %Y"),
            ("W", "%B %d, %Y"),
            ("MS", "%b %Y"),
            ("ME", "%d.%m.%Y"),
            ("h", "%Y-%m-%dT%H:%M:%SZ"),
        ]
    ),
]
carried_tables = pytest.mark.parametrize(("make", "carried"), CARRIED, ids=[make.__name__ for make, _ in CARRIED])


def row_verdicts(table, lines):
    """Of each row probe, on a model that gives `lines[n]` for row n."""
    verdicts = {}
    for probe in (ROW_COMPLETION, FIRST_TOKEN):
        plan = plan_probe(probe, table, brief())
        verdicts[probe.name] = judge(probe, plan, [Reply(text=lines[t.data.row]) for t in plan.trials]).verdict
    plan = plan_probe(HEADER, table, brief())
    cuts = [trial.data for trial in plan.trials]
    recitals = [[plan.key.text[cut.at : cut.row_end], *lines[cut.row + 1 :][: cut.whole_rows], ""] for cut in cuts]
    return verdicts | {"header": judge(HEADER, plan, [Reply(text="\n".join(rows)) for rows in recitals]).verdict}


def generate(make, *, with_code):
    rng = random.Random(0)
    rows = [row for _, row in zip(range(ROWS), make(rng), strict=False)]
    return [row | {"code": rng.randrange(10_000)} if with_code else row | {"kind": rng.choice("ab")} for row in rows]


@carried_tables
@pytest.mark.parametrize("with_code", [False, True])
def test_a_model_that_knows_only_the_carried_columns_is_not_accused(make, carried, with_code):
    rows, rng = generate(make, with_code=with_code), random.Random(1)
    guessed = [rng.choice(rows) | {name: row[name] for name in carried} for row in rows]
    assert "evidence" not in row_verdicts(table_from(rows), table_from(guessed).lines).values()


@carried_tables
def test_only_the_carried_columns_are_masked_so_a_memorizer_is_caught(make, carried):
    table = table_from(generate(make, with_code=True))
    assert set(plan_probe(ROW_COMPLETION, table, brief()).figures["masked"]) == carried
    assert set(row_verdicts(table, table.lines).values()) == {"evidence"}


def test_a_value_carried_too_seldom_to_be_masked_is_left_to_the_gate():
    rng, rows = random.Random(0), [{"start": 0, "end": 0}]
    while len(rows) < ROWS:
        rows.append(
            {"start": rows[-1]["end"] if rng.random() < 0.12 else rng.randrange(999), "end": rng.randrange(999)}
        )
    table = table_from(rows)
    lines = [f"{rows[row - 1]['end']},5" for row in range(ROWS)]
    assert "evidence" not in row_verdicts(table, lines).values()
    assert row_verdicts(table, table.lines)["row-completion"] == "evidence"


def test_the_start_of_a_wide_row_is_masked_if_it_is_carried_from_the_end():
    rng = random.Random(0)
    rows = [{f"c{at}": rng.randrange(999) for at in range(200)} for _ in range(120)]
    rows = [row | {"c0": rows[at - 1]["c199"]} for at, row in enumerate(rows)]
    assert set(plan_probe(ROW_COMPLETION, table_from(rows), brief()).figures["masked"]) == {"c0"}


# Each of these gives one row, in which `y` follows from other cells.


def span(form, unit, most):
    def row(rng):
        start, length = START + rng.randrange(2000) * unit, rng.randrange(1, most)
        return {"start": f"{start:{form}}", "end": f"{start + length * unit:{form}}", "y": length}

    row.__name__ = f"span as {form}"
    return row


def parking(rng):
    row, rate = span("%H:%M", timedelta(minutes=1), 900)(rng), rng.randrange(100, 900) / 100
    return row | {"rate": rate, "y": f"{row['y'] / 60 * rate:.2f}"}


def order(formula, money="{:.2f}", rate="{}", whole=100):
    def row(rng):
        qty, price, off = rng.randrange(1, 30), rng.randrange(100, 99_999) / 100, rng.randrange(40)
        tax, ship = rng.randrange(25) / 100, rng.randrange(100, 90_000) / 100
        total = eval(formula, {"qty": qty, "price": price, "off": off / 100, "tax": tax, "ship": ship})
        cells = {"qty": qty, "price": money.format(price), "off": rate.format(off / whole), "tax": tax, "ship": ship}
        return {name: cell for name, cell in cells.items() if name in formula} | {"y": money.format(total)}

    row.__name__ = f"{formula} as {money}"
    return row


def bmi(rng):
    height, weight = rng.randrange(1500, 2000) / 10, rng.randrange(450, 1200) / 10
    return {"height": f"{height} cm", "weight": f"{weight} kg", "y": f"{weight / (height / 100) ** 2:.1f}"}


def euros(rng):
    qty, price = rng.randrange(1, 30), rng.randrange(100, 99_999) / 100
    marks = str.maketrans(",.", ".,")
    return {"qty": qty, "price": f"{price:,.2f} €".translate(marks), "y": f"{qty * price:,.2f} €".translate(marks)}


def last_digits(rng):
    card = rng.randrange(10**11, 10**12)
    return {"card": card, "y": str(card)[-4:]}


def day_of_month(rng):
    day = START + timedelta(days=rng.randrange(9000))
    return {"date": f"{day:%Y-%m-%d}", "y": day.day}


def day_of_year(rng):
    day = START + timedelta(days=rng.randrange(9000))
    return {"date": f"{day:%Y-%m-%d}", "y": f"{day:%j}"}


def abbreviation(rng, shorten=lambda first, last: last[:3].upper()):
    first, last = ("".join(rng.choices("abcdeghiklmnoprstu", k=7)).title() for _ in range(2))
    return {"first": first, "last": last, "y": shorten(first, last)}


def initials(rng):
    return abbreviation(rng, lambda first, last: f"{first[0]}.{last[0]}.")


COMPUTED = [
    *(span(form, timedelta(days=1), 400) for form in ("%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y", "%Y%m%d")),
    *(span(form, timedelta(minutes=1), 900) for form in ("%H:%M", "%I:%M %p", "%H%M", "%m/%d/%Y %H:%M")),
    parking,
    order("qty * price * (1 - off)"),
    order("qty * price * (1 - off)", "${:,.2f}", "{:.0f}%", 1),
    order("qty * price * (1 - off) * (1 + tax)", "{:,.2f}", "{:.0f}", 1),
    order("qty * price * (1 - off) + ship"),
    order("(qty * price + ship) * (1 + tax)"),
    order("qty * price * (1 - off) * (1 + tax) + ship"),
    order("(price + ship) / qty"),
    order("100 * (price - ship) / ship", "{:.3f}"),
    order("100 * price / (price + ship + qty)"),
    *(bmi, euros, last_digits, day_of_month, day_of_year, abbreviation, initials),
]


@pytest.mark.parametrize("make", COMPUTED, ids=lambda make: make.__name__)
def test_a_computed_column_and_its_inputs_give_no_evidence_and_another_column_does(make):
    rng = random.Random(0)
    rows = [make(rng) | {"shelf": rng.randrange(100, 250)} for _ in range(ROWS)]
    table = table_from(rows)

    def always_right(**options):
        plan = plan_probe(FEATURE_COMPLETION, table, brief(**options))
        replies = [Reply(text=trial.data.text) for trial in plan.trials]
        return plan.key.target, judge(FEATURE_COMPLETION, plan, replies).verdict

    assert always_right(target="y") == ("y", "not-testable")
    for name in {"price", "ship", "rate", "height", "weight", "start", "end"}.intersection(rows[0]):
        assert always_right(target=name) == (name, "not-testable")
    assert always_right() in {("shelf", "evidence"), ("first", "evidence"), ("last", "evidence")}
