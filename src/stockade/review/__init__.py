"""`--review`: a run's changes wait in layers until the user applies them."""
