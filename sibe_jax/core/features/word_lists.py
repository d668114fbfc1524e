"""English word lists for modality and agency. Model-written: none is taken from a published lexicon."""


def _words(text: str) -> frozenset[str]:
    """Splits on white space; an underscore joins the words of a phrase."""
    return frozenset(word.replace("_", " ") for word in text.split())


# Negation turns these into hedges: "not sure", "no proof".
CERTAINTY = _words("""
    absolutely always blatantly certain certainly certainty clearly conclusive conclusively confident
    confirmed confirms convinced definitely definitively evident fact facts guarantee guaranteed
    indisputable indisputably inevitable inevitably irrefutable knew know knows must obvious obviously
    plainly proof prove proved proven proves sure surely truly undeniable undeniably undoubtedly
    unquestionably doubtless of_course no_way no_question without_question 100%
""")
# These hedge with or without negation: "might", "might not".
HEDGES = _words("""
    afaik alleged allegedly apparently appears arguably conceivably could dunno hopefully idk iirc imho imo
    kinda likely may maybe might perhaps plausible plausibly possibly potentially presumably probable
    probably purportedly reportedly roughly rumor rumored rumors rumour rumoured rumours seem seemed
    seemingly seems somehow somewhat sorta supposedly uncertain unclear unconfirmed unlikely unproven
    unsure no_idea no_clue not_clear who_knows as_far_as_i_know in_my_opinion looks_like sounds_like
""")
# Negation turns these into certainty: "no doubt".
DOUBTS = _words("doubt doubted doubtful doubts")
# These hedge only in the speaker's own voice: "I think", but not "think about it".
OPINION_VERBS = _words("""
    assume believe bet guess guessing heard imagine presume reckon suppose suspect think wonder wondering
""")
# Phrases that hold a marker but take no stance.
NEUTRAL_PHRASES = _words("""
    make_sure making_sure made_sure a_certain in_may of_may until_may since_may you_know let_me_know
    let_us_know anyone_know could_you could_someone could_anyone may_i
""")

NEGATORS = _words("barely hardly neither never no nobody nor not without")
SPEAKERS = _words("i we")
SUBJECTS = SPEAKERS | _words("""
    anybody anyone everybody everyone he it nobody people she somebody someone they who you
""")
BE = _words("am are be been being is was were 'm 're")
GET = _words("get gets getting got gotten")
AUXILIARIES = _words("""
    can could did do does had has have having may might must shall should will would 'd 'll 've
""")
ADVERBS = _words("""
    all almost already also always both even ever just never not now often once quite rather really so
    sometimes soon still then too very
""")
DETERMINERS = _words("a an any each every her him his its me my our some the their them these those us your")
FUNCTION_WORDS = _words("""
    about after again and as at because before but down for from here how if in into like no of off on
    or out over than that there this through to under up what when where which while why with without
""")
IRREGULAR_PARTICIPLES = _words("""
    beaten bent bitten blown bought broken brought built burnt caught chosen cut dealt done drawn driven
    dug eaten fed felt flown forbidden forgiven forgotten fought found frozen given grown heard held hidden
    hit hung hurt kept known laid led left lent lit lost made meant met paid put read rewritten run said
    seen sent set shaken shot shown shut sold sought sown spent split spoken spread stolen struck sung sunk
    swept sworn taken taught thrown told torn understood withdrawn withheld woken won worn written
""")
IRREGULAR_PAST = _words("""
    ate began blew broke came chose drank drew drove fell flew forgot gave grew hid knew ran rang rode sang
    sank sat saw spoke stole stood swam threw took tore went woke wore wrote
""")
# After a noun, these present forms are far more often verbs than nouns.
PRESENT_VERBS = _words("""
    brings builds buys controls creates destroys eats gives goes hides keeps kills knows makes owns pays
    puts says sells sends steals takes tells thinks uses wants bring create destroy give hide keep kill
    know make say sell send steal take tell think want
""")
# Adjectives and nouns whose ending looks like a verb's.
NOT_VERBS = _words("""
    annoyed ashamed bored complicated concerned confused crowded delighted disappointed embarrassed excited
    exhausted hundred indeed interested married naked pleased relieved sacred satisfied scared speed
    supposed surprised tired wicked worried amazing annoying anything boring confusing disgusting during
    evening everything exciting interesting missing morning nothing shocking something spring string thing
    willing bleed breed deed feed greed need proceed seed shed succeed weed family
""")
