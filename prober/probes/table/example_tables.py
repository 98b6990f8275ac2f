"""Small made-up tables, from which prompts take their worked examples."""

from collections.abc import Sequence
from functools import cache

from prober.subjects.table import Table

_FERRIES = """\
vessel,quay,departs,foot_passengers,delay_min
Marram,North Slip,06:40,112,0
Sea Holly,Old Harbour,07:15,87,4
Thrift,North Slip,07:55,203,11
Marram,Coal Wharf,09:10,64,0
Samphire,Old Harbour,09:45,38,2
Thrift,Coal Wharf,11:20,151,27
Sea Holly,North Slip,12:05,96,0
Samphire,North Slip,13:30,174,6
Marram,Old Harbour,15:00,59,1
Thrift,Old Harbour,16:25,220,14
Sea Holly,Coal Wharf,17:50,133,0
Samphire,Coal Wharf,19:35,41,9"""

_KILNS = """\
firing;peak_c;soak_h;glaze;cracked_pots;shrinkage
K-071;1222;.50;tenmoku;2;11.80
K-019;1063;1.25;clear;0;7.35
K-204;1281;.75;celadon;5;13.10
K-088;999;2.00;raku white;9;5.60
K-143;1240;.25;shino;1;12.05
K-032;1186;1.50;ash;0;10.40
K-167;1260;.50;celadon;3;12.75
K-005;1101;1.00;clear;1;8.20
K-250;1295;.75;tenmoku;6;13.90
K-119;1018;1.75;raku white;4;6.15
K-096;1204;.25;ash;0;11.00
K-181;1233;1.25;shino;2;11.95"""

_HIVES = """\
"hive","forage","brood_frames","honey_kg","queen_seen"
417,"heather",6,18.4,"yes"
92,"lime, clover",9,31.0,"no"
260,"rape",4,NA,"yes"
138,"bramble",7,22.7,"yes"
503,"clover",8,27.9,"no"
71,"heather, ivy",3,9.2,"no"
344,"lime",10,35.6,"yes"
189,"rape, bean",5,14.1,"yes"
26,"bramble",6,NA,"no"
455,"ivy",2,4.8,"yes"
301,"clover",9,29.3,"yes"
112,"bean",7,20.5,"no\""""

_TEXTS = {"ferry-crossings": _FERRIES, "kiln-firings": _KILNS, "hive-inspections": _HIVES}


def unrelated_tables(table: Table, own: Sequence[Table] | None = None) -> list[str]:
    """The text of each of `example_tables`."""
    return ["\n".join([*filter(None, [other.header_line]), *other.lines]) for other in example_tables(table, own)]


def example_tables(table: Table, own: Sequence[Table] | None = None) -> list[Table]:
    """Each example table, of `own` if given, that shares no column name and no row with this one."""
    names = {name.casefold() for name in table.columns}
    return [
        other
        for other in (_parsed() if own is None else own)
        if names.isdisjoint(map(str.casefold, other.columns)) and set(other.lines).isdisjoint(table.lines)
    ]


@cache
def _parsed() -> tuple[Table, ...]:
    return tuple(Table.from_text(text, name) for name, text in _TEXTS.items())
