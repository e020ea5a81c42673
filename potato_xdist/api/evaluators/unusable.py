"""Why an evaluator can't be called."""


class Unusable(Exception):
    """Its text is the rest of a sentence that starts with the evaluator's name."""


def not_logged(name: str, wanted: str) -> Unusable:
    return Unusable(f"needs {name}: call potato_eval.log_{wanted}(...) first")
