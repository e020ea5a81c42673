"""Why a run is red: each cause once, with where the loss is and the cases that show it."""
