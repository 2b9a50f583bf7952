"""Plain English sentences. Speculative decoding guesses prose far better than it guesses noise."""

from functools import cache
from random import Random

PEOPLE = """teacher doctor farmer driver writer painter student captain pilot nurse judge guard cook worker
manager officer singer player owner visitor neighbor engineer scientist artist editor mayor coach reporter
lawyer builder soldier merchant child woman man friend brother sister father mother uncle king queen crew
team family stranger hunter author director leader expert agent guide clerk""".split()
THINGS = """letter map book report plan table window door garden bridge boat engine clock lamp box bag
picture story song machine road wall roof fence key chair desk basket bottle coat ring coin stone rope wheel
ticket message record design model tool camera radio screen paper card gift meal bread cake horse truck
train ship gate tower path list chart journal bell mirror blanket ladder plate cup knife flag sign frame
pipe wire contract budget lesson question answer problem method result account schedule package
sample""".split()
PLACES = """river market station school library office village city forest valley mountain coast island lake
field farm factory hospital museum theater church castle park street square kitchen hall camp port airport
hotel bank shop studio court border desert beach hill yard mill mine college temple palace bay""".split()
QUALITIES = """old new small large quiet busy bright dark warm cold heavy light long short early late simple
strange famous careful patient young strong gentle proud tired happy serious curious honest local foreign
modern ancient narrow wide empty full clean rough smooth green blue red white black yellow golden wooden
broken hidden distant nearby familiar unusual useful plain rare common second third final main""".split()
ACTIONS = """found opened closed carried moved painted repaired checked studied described bought sold built
changed cleaned covered delivered designed discovered examined finished followed kept lifted lost made
marked measured mentioned noticed offered ordered packed passed prepared protected reached received
remembered replaced returned saved shared showed tested took used visited wanted watched brought chose left
needed praised reviewed explained admired borrowed collected compared ignored""".split()
MANNERS = """slowly quickly carefully quietly finally often rarely gladly suddenly nearly simply
also""".split()
LINKS = """and but while because although after before so until when""".split()
WHERE = """near behind beside inside outside at beyond above below across""".split()
DETERMINERS = "the the the that our their one".split()
TIMES = (
    *("Later", "Yesterday", "Meanwhile", "That morning", "At noon", "By evening", "Last winter", "In spring"),
    *("The next day", "Long ago", "After the storm", "For a while", "Once again", "At first", "In the end"),
)
CONTENT_WORDS = (*PEOPLE, *THINGS, *PLACES, *QUALITIES, *ACTIONS)
OTHER_WORDS = (*MANNERS, *LINKS, *WHERE, *DETERMINERS, *map(str.title, DETERMINERS), *" ".join(TIMES).split())
SENTENCES = 8192


def _phrase(random: Random, nouns: list[str]) -> str:
    quality = f" {random.choice(QUALITIES)}" if random.random() < 0.6 else ""
    return f"{random.choice(DETERMINERS)}{quality} {random.choice(nouns)}"


def _clause(random: Random) -> str:
    manner = f" {random.choice(MANNERS)}" if random.random() < 0.25 else ""
    place = f" {random.choice(WHERE)} {_phrase(random, PLACES)}" if random.random() < 0.5 else ""
    return f"{_phrase(random, PEOPLE)}{manner} {random.choice(ACTIONS)} {_phrase(random, THINGS)}{place}"


@cache
def sentence(number: int) -> str:
    """Return a numbered sentence, with a space in front. The set is fixed, so each is measured once."""
    random = Random(number)
    when = f"{random.choice(TIMES)}, " if random.random() < 0.35 else ""
    more = f", {random.choice(LINKS)} {_clause(random)}" if random.random() < 0.6 else ""
    text = f"{when}{_clause(random)}{more}."
    return f" {text[0].upper()}{text[1:]}"
