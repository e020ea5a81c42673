import pytest
import routers

from potato_xdist import cases


@pytest.mark.parametrize("router", [routers.names, routers.keywords, routers.stems])
@cases("messages.csv", group="thread")  # the messages of one thread aren't independent
def test_routing(potato_eval, case, router):
    potato_eval.log_inputs(case["message"])
    potato_eval.log_outputs(team := router(case["message"]))
    potato_eval.log_prediction("team", team, case["team"])
