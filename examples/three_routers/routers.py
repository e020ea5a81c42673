"""Three ways to send a message to a team, with rules where yours have models or prompts."""


def names(message):
    return "billing" if "bill" in message else "shipping" if "ship" in message else "account"


def keywords(message):
    return _by_clues(message.split().__contains__)


def stems(message):
    return _by_clues(message.__contains__)


def _by_clues(is_there):
    clues = {"billing": ["bill", "charge", "refund", "invoice"], "shipping": ["ship", "parcel", "deliver", "track"]}
    return next((team for team, words in clues.items() if any(map(is_there, words))), "account")
