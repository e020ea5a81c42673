"""A support desk's evals, whose agent and judge can each be broken by a variable."""

SUITE = """
import random, subprocess
import judge

# The seed stands for a model's luck. It is read where the run can't see it, or it would count as a setting.
SEED = subprocess.getoutput("printenv SEED || echo None")
TAGS = ["account", "billing", "refund", "shipping", "warranty"]
ROWS = [
    pytest.param(n, tag, id=f"{tag}-{n:03}", marks=pytest.mark.potato_eval(tags=[tag]))
    for n, tag in enumerate(TAGS * int(os.getenv("EACH", 30)))
]

@pytest.mark.parametrize("model", os.getenv("MODELS", "small").split())
@pytest.mark.parametrize(("n", "tag"), ROWS)
def test_reply(potato_eval, model, n, tag):
    luck = random.Random(f"{n} {model} {potato_eval.trial} {SEED}").random()
    is_right = luck < (0.5 if tag == os.getenv("BROKEN") else 0.9)
    potato_eval.log_inputs(f"Question {n} about my {tag}")
    if os.getenv("ERROR") == f"{n} {model} {potato_eval.trial}":
        raise TimeoutError("the provider took too long")
    potato_eval.log_usage(os.getenv("MODEL_NAME", model), 900, 100, cost=0.0045 + n * 1e-7)
    potato_eval.log_outputs(f"Here is the {tag} policy." if is_right else "Please call us.")
    potato_eval.log_feedback("correct", is_right, comment=judge.REASONS[is_right])
    potato_eval.log_feedback("polite", 0.9 + n / 10_000)
    potato_eval.log_feedback("latency", 2 + luck, lower_is_better=True)
"""
JUDGE = 'REASONS = ["It does not state the policy.", "It states the policy."]\n'


def support_desk(project):
    project.suite(SUITE).write("judge.py", JUDGE)
    return project
