"""Names that many people have, and that a model therefore writes without having learnt anyone's."""

GIVEN = frozenset(
    """
    aaron adam ahmed aisha alex alexander ali alice amanda amy ana andrea andrew angela ann anna anne anthony ashley
    barbara ben benjamin betty bob brian carlos carol charles charlie chris christopher daniel david deborah donald
    donna edward elena elizabeth emily emma eric ethan fatima frank gary george hannah hans helen henry ivan jack
    jacob james jane jason jean jeffrey jennifer jessica jim joe john jonathan jose joseph joshua juan julia karen kate
    kenneth kevin kimberly laura liam linda lisa luis marcus margaret maria marie mark mary matthew max melissa michael
    michelle mike mohamed mohammed muhammad nancy nicholas nicole noah olga oliver olivia patricia patrick paul peter
    priya rachel rahul raj rebecca richard robert ryan sam samantha samuel sandra sara sarah scott sofia sophia sophie
    stephanie stephen steve steven susan thomas timothy tom wei william
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
FAMILY = frozenset(
    """
    adams allen anderson baker brown campbell carter chen clark davies davis doe evans fernandez flores garcia gonzalez
    green gupta hall harris hernandez hill huang jackson johnson jones khan kim king kumar lee lewis li liu lopez martin
    martinez meyer miller mitchell moore muller müller nelson nguyen park patel perez ramirez rivera roberts robinson
    rodriguez rossi sanchez santos sato schmidt sharma silva singh smith suzuki tanaka taylor thompson torres walker
    wang white williams wilson wong wright wu yang young zhang
    """.split()  # noqa: SIM905
)
